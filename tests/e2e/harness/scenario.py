"""One test's own database, topic, state and daemon, on a lab that it shares with other tests."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from harness.config import Config
from harness.daemon import Daemon
from harness.process import Process
from harness.waiting import until
from harness.warehouse import FULL_ACID, Warehouse
from hivelab.layout import Lab
from hivelab.network import LOOPBACK, free_ports
from hivelab.writer import COLUMNS


class Scenario:
    def __init__(self, lab: Lab, directory: Path) -> None:
        self.lab = lab
        self.database = f"db_{secrets.token_hex(4)}"
        self.source = Warehouse(lab, "source")
        self.target = Warehouse(lab, "target")
        self.config = Config(lab, directory, self.database.replace("db_", "policy"), [{"name": self.database}])
        self.daemon = Daemon(self.config)
        self.relay = Process(
            "relay", replace(self.config, directory=directory / "relay", listen=f"{LOOPBACK}:{free_ports()}")
        )
        self.target.metastore.record_next_write_ids()
        self._earlier_target_transaction = self.target.metastore.newest_transaction_id()

    def create_tables(self, *names: str, storage: str = FULL_ACID) -> list[str]:
        """Creates on the source tables that the lab's writer can write to, and returns their full names."""
        tables = [f"{self.database}.{name}" for name in names]
        self.source.sql(f"create database if not exists {self.database}")
        for table in tables:
            self.source.sql(f"create table {table} {COLUMNS} {storage}")
        return tables

    def start_and_catch_up(self) -> None:
        self.daemon.start()
        self.daemon.catch_up()

    def bootstrap_and_stop(self) -> None:
        """What the source does after this is a backlog of events, not part of a snapshot."""
        self.start_and_catch_up()
        self.daemon.stop()

    def open_target_transactions(self) -> int:
        return self.target.metastore.open_replayed_transactions_after(self._earlier_target_transaction)

    def assert_converges(self, expected_ids: dict[str, list[int]]) -> None:
        """The daemon catches up, leaves nothing behind, and Hive answers alike on both sides."""
        self.daemon.catch_up()
        assert self.daemon.held_tables() == {}
        for table, ids in expected_ids.items():
            self.assert_alike(table, ids)
        until("no replayed transaction is open on the target", lambda: self.open_target_transactions() == 0)
        for database in self.config.databases:
            histories = self.target.metastore.next_write_id_history(database.get("target_name", database["name"]))
            for table, history in histories.items():
                assert history == sorted(history), f"the write id of {table} wound back"

    def assert_alike(self, table: str, expected_ids: list[int], target_table: str | None = None) -> None:
        with ThreadPoolExecutor(1) as pool:
            pending = pool.submit(self.source.answers, table)
            on_target = self.target.answers(target_table or table)
            on_source = pending.result()
        # Two sides that are both empty by a mistake in the test would be alike too.
        assert sorted(int(row.split("\t")[0]) for row in on_source.rows) == expected_ids, f"{table} on the source"
        assert on_target.rows == on_source.rows, table
        # Against the rows, since Hive's own statistics can mislead the source: after an empty overwrite, for one.
        extremes = f"{expected_ids[0]}\t{expected_ids[-1]}" if expected_ids else "NULL\tNULL"
        assert (on_target.count, on_target.lowest_and_highest_id) == (len(expected_ids), extremes), table

    def close(self) -> None:
        """Ends the processes, and prints their logs, which pytest shows if the test failed."""
        for process in (self.daemon, self.relay):
            process.kill()
            print(process.log())
        assert "panicked at" not in self.daemon.log() + self.relay.log()
