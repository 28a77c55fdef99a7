"""A steady stream of one-file inserts over several tables."""

import random
import time
from collections.abc import Iterator
from dataclasses import dataclass

from . import hive
from .layout import Lab
from .writer import COLUMNS, Writer


@dataclass(frozen=True)
class Commit:
    table: str
    write_id: int
    requested_at: float  # seconds since the epoch, just before the source was asked to commit


class Load:
    """Creates the tables `t0`, `t1`, … on the source, and writes to them at random."""

    def __init__(self, lab: Lab, writer: Writer, database: str, tables: int, rows_per_insert: int) -> None:
        self.tables = [f"t{number}" for number in range(tables)]
        self.rows_written = 0
        self._writer = writer
        self._database = database
        self._rows_per_insert = rows_per_insert
        self._random = random.Random(1)
        hive.sql(lab, "source", f"create database if not exists {database} with dbproperties('repl.source.for'='lab')")
        # Without compaction, the files stay as they were written, and measurements repeat.
        storage = "stored as orc tblproperties('transactional'='true', 'no_auto_compaction'='true')"
        for table in self.tables:
            hive.sql(lab, "source", f"create table if not exists {database}.{table} {COLUMNS} {storage}")

    def run(self, transactions: int, per_second: float = 0) -> Iterator[Commit]:
        """Commits at the given rate, or as fast as it can."""
        start = time.monotonic()
        for number in range(transactions):
            if per_second:
                time.sleep(max(0, start + number / per_second - time.monotonic()))
            yield self._insert_into(self._random.choice(self.tables))

    def _insert_into(self, table: str) -> Commit:
        transaction = self._writer.begin()
        write_id = self._writer.insert(
            transaction, f"{self._database}.{table}", self.rows_written, self._rows_per_insert
        )
        commit = Commit(table, write_id, time.time())
        self._writer.commit(transaction)
        self.rows_written += self._rows_per_insert
        return commit
