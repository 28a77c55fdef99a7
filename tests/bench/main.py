"""Measures hivereplay against Hive's own replication, and exits 1 if it misses a goal."""

import argparse
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import report
from contest import Contest
from hivelab import lifecycle
from hivelab.layout import Lab
from hivelab.writer import open_writer


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    parser.add_argument("--backlog", type=int, default=300, help="transactions in the backlog (default: %(default)s)")
    parser.add_argument("--seconds", type=int, default=60, help="length of the steady stream (default: %(default)s)")
    parser.add_argument("--lab", metavar="DIR", help="use this running lab instead of a fresh one")
    arguments = parser.parse_args()

    with (
        nullcontext(Lab.open(arguments.lab)) if arguments.lab else lifecycle.temporary() as lab,
        open_writer(lab) as writer,
        tempfile.TemporaryDirectory() as directory,
    ):
        results = Contest(lab, writer, Path(directory)).run(arguments.backlog, arguments.seconds)
    rows = report.rows(results)
    print(report.markdown(rows))
    return int(any(row.missed for row in rows))


if __name__ == "__main__":
    sys.exit(main())
