"""Gives Hive's replication and the daemon the same work, one after the other."""

import secrets
import sys
import time
from pathlib import Path

import hive_repl
import latency
from harness.config import Config
from harness.daemon import Daemon
from harness.warehouse import Warehouse
from hivelab.layout import Lab
from hivelab.load import Commit, Load
from hivelab.writer import Writer
from report import Results

TABLES = 10
ROWS_PER_INSERT = 100
WARM_UP_TRANSACTIONS = 100
COMMITS_PER_SECOND = 5


class Contest:
    def __init__(self, lab: Lab, writer: Writer, directory: Path) -> None:
        self._lab = lab
        self._database = f"bench_{secrets.token_hex(4)}"
        self._hive_copy = f"{self._database}_by_hive"
        self._daemon_copy = f"{self._database}_by_daemon"
        self._load = Load(lab, writer, self._database, TABLES, ROWS_PER_INSERT)
        databases = [{"name": self._database, "target_name": self._daemon_copy}]
        self._daemon = Daemon(Config(lab, directory, self._database.replace("_", ""), databases))

    def run(self, backlog: int, stream_seconds: int) -> Results:
        try:
            self._race("bootstrap", 2 * TABLES)
            self._race("warm-up", WARM_UP_TRANSACTIONS)
            hive_seconds, daemon_seconds, backlog_memory = self._race("backlog", backlog)
            self._check(self._hive_copy)
            self._check(self._daemon_copy)

            commits, latencies, stream_memory = self._stream(stream_seconds)
            self._check(self._daemon_copy)
        except Exception:
            print(self._daemon.log()[-4000:], file=sys.stderr)
            raise
        finally:
            self._daemon.kill()
        rate = (len(commits) - 1) / (commits[-1].requested_at - commits[0].requested_at)
        return Results(backlog, hive_seconds, daemon_seconds, rate, latencies, max(backlog_memory, stream_memory))

    def _race(self, name: str, transactions: int) -> tuple[float, float, int]:
        """Hive's seconds, and the daemon's seconds and peak memory, for a new backlog."""
        print(f"{name}: {transactions} transactions", file=sys.stderr)
        list(self._load.run(transactions))
        hive_seconds = hive_repl.replicate(self._lab, self._database, self._hive_copy)

        start = time.monotonic()
        self._daemon.launch()
        self._daemon.catch_up(timeout=300)
        daemon_seconds = time.monotonic() - start
        memory = self._daemon.peak_memory_bytes()
        self._daemon.stop()
        return hive_seconds, daemon_seconds, memory

    def _stream(self, seconds: int) -> tuple[list[Commit], list[float], int]:
        """The commits of a steady stream, their latencies, and the daemon's peak memory."""
        print(f"stream: {COMMITS_PER_SECOND} commits a second for {seconds} s", file=sys.stderr)
        self._daemon.start()
        self._daemon.catch_up()
        with latency.watch(self._lab, self._daemon_copy) as readable_at:
            commits = list(self._load.run(seconds * COMMITS_PER_SECOND, COMMITS_PER_SECOND))
            self._daemon.catch_up()
        latencies = [readable_at[commit.table, commit.write_id] - commit.requested_at for commit in commits]
        return commits, latencies, self._daemon.peak_memory_bytes()

    def _check(self, copy: str) -> None:
        source, target = Warehouse(self._lab, "source"), Warehouse(self._lab, "target")
        total = 0
        for table in self._load.tables:
            expected = sorted(source.sql(f"select * from {self._database}.{table}"))
            answers = target.answers(f"{copy}.{table}")
            assert (answers.rows, answers.count) == (expected, len(expected)), f"{copy}.{table} differs from the source"
            total += answers.count
        assert total == self._load.rows_written, f"{copy} has {total} of {self._load.rows_written} rows"
