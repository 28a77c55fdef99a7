"""Drives ACID transactions on the source step by step, which SQL cannot do, and far faster than SQL."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from . import java
from .commands import words
from .errors import HiveError, LabError
from .layout import Lab
from .releases import NEWEST

COLUMNS = "(id int, v string)"


class Writer:
    """Talks to java/Writer.java. Its tables are full ACID, neither partitioned nor bucketed, and have `COLUMNS`."""

    def __init__(self, requests: IO[str], replies: IO[str]) -> None:
        self._requests = requests
        self._replies = replies
        self._open: set[int] = set()

    def begin(self) -> int:
        transaction = int(self._call("begin"))
        self._open.add(transaction)
        return transaction

    def insert(self, transaction: int, table: str, first_id: int, rows: int = 1) -> int:
        """Writes one file of rows with consecutive ids, once for each table, and returns the write id."""
        return int(self._call("insert", transaction, table, first_id, rows))

    def declare_update(self, transaction: int, table: str) -> None:
        """Of two overlapping transactions that declare the same table, the second to commit has a write conflict."""
        self._call("declare-update", transaction, table)

    def commit(self, transaction: int) -> None:
        self._open.remove(transaction)
        self._call("commit", transaction)

    def abort(self, transaction: int) -> None:
        self._open.remove(transaction)
        self._call("abort", transaction)

    def abort_all(self) -> None:
        for transaction in list(self._open):
            self.abort(transaction)

    def commit_row(self, row_id: int, *tables: str) -> None:
        """Inserts the same id into each table, in one transaction."""
        self.commit(self.begin_with_row(row_id, *tables))

    def begin_with_row(self, row_id: int, *tables: str) -> int:
        transaction = self.begin()
        for table in tables:
            self.insert(transaction, table, row_id)
        return transaction

    def _call(self, *request: object) -> str:
        print(*request, file=self._requests, flush=True)
        outcome, _, detail = self._replies.readline().strip().partition(" ")
        if outcome == "failed":
            raise HiveError(detail)
        if outcome != "ok":
            raise LabError("the writer died: see writer.log in the lab's directory")
        return detail


@contextmanager
def open_writer(lab: Lab) -> Iterator[Writer]:
    if lab.source != NEWEST:
        raise LabError(f"the writer needs a Hive {NEWEST} source")
    command = words(java.hive_program(lab, "source", "Writer"))
    pipe = subprocess.PIPE
    with (
        lab.path("writer.log").open("a") as log,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, text=True, cwd=lab.dir) as process,
    ):
        assert process.stdin is not None
        assert process.stdout is not None
        yield Writer(process.stdin, process.stdout)
