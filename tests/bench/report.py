"""The results beside their goals."""

from dataclasses import dataclass

from latency import percentile

SPEED_UP_GOAL = 10
P99_GOAL_SECONDS = 1
MEMORY_GOAL_MIB = 200


@dataclass(frozen=True)
class Results:
    backlog: int
    hive_seconds: float
    daemon_seconds: float
    commits_per_second: float
    latencies: list[float]
    peak_memory_bytes: int


@dataclass(frozen=True)
class Row:
    measure: str
    result: str
    goal: str = ""
    missed: bool = False


def rows(results: Results) -> list[Row]:
    def throughput(seconds: float) -> str:
        return f"{seconds:.2f} s, {results.backlog / seconds:.1f} transactions/s"

    speed_up = results.hive_seconds / results.daemon_seconds
    p50, p99 = (percentile(results.latencies, percent) for percent in (50, 99))
    mebibytes = results.peak_memory_bytes / 2**20
    backlog = f"Backlog of {results.backlog}"
    stream = f"Commit to readable, {len(results.latencies)} commits at {results.commits_per_second:.1f}/s"
    return [
        Row(f"{backlog}: REPL DUMP and REPL LOAD", throughput(results.hive_seconds)),
        Row(f"{backlog}: hivereplay, start-up included", throughput(results.daemon_seconds)),
        Row("Speed-up", f"{speed_up:.1f} times", f"at least {SPEED_UP_GOAL}", speed_up < SPEED_UP_GOAL),
        Row(f"{stream}: p50", f"{p50:.3f} s"),
        Row(f"{stream}: p99", f"{p99:.3f} s", f"under {P99_GOAL_SECONDS} s", p99 >= P99_GOAL_SECONDS),
        Row(
            "Peak resident memory", f"{mebibytes:.0f} MiB", f"under {MEMORY_GOAL_MIB} MiB", mebibytes >= MEMORY_GOAL_MIB
        ),
    ]


def markdown(table: list[Row]) -> str:
    lines = [f"| {row.measure} | {row.result} | {row.goal}{': **missed**' if row.missed else ''} |" for row in table]
    return "\n".join(["| Measure | Result | Goal |", "|---|---|---|", *lines])
