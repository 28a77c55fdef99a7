"""A reader of the target only ever sees a state that the source once had."""

import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from harness.history import History
from harness.scenario import Scenario
from harness.waiting import until
from harness.warehouse import FULL_ACID
from hivelab.writer import COLUMNS, Writer

INTERMEDIATE_STATES = 10
AFTERMATH_SECONDS = 60


def test_a_polling_reader_sees_whole_transactions_in_commit_order(scenario: Scenario, writer: Writer) -> None:
    other_database = f"{scenario.database}_other"
    scenario.config.databases.append({"name": other_database})
    (left,) = scenario.create_tables("t")
    right = f"{other_database}.t"
    scenario.source.sql(f"create database {other_database};\ncreate table {right} {COLUMNS} {FULL_ACID}")
    history = History(writer, left, right)
    earlier_transaction = scenario.target.metastore.newest_transaction_id()
    scenario.bootstrap_and_stop()
    for _ in range(5):
        history.write_round()

    seen: list[int] = []
    enough = Event()

    def keep_writing() -> None:
        while not enough.wait(0.3):
            history.write_round()

    def has_seen_enough() -> bool:
        seen.append(history.commits_in(history.read(scenario.target)))
        # The first may be from before replay began, and the last may be the final one.
        return len(set(seen)) >= INTERMEDIATE_STATES + 2

    scenario.daemon.launch()
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(keep_writing)
        try:
            until("the reader has seen replay under way", has_seen_enough, timeout=180, interval=0)
        finally:
            enough.set()
            writing.result()
    assert seen == sorted(seen), "the target went back in time"
    scenario.daemon.catch_up()

    # An aborted write id reads as committed once Hive has forgotten the abort, so copied files would surface late.
    aftermath_ends = time.monotonic() + AFTERMATH_SECONDS
    while time.monotonic() < aftermath_ends:
        assert history.commits_in(history.read(scenario.target)) == len(history.states) - 1
    assert scenario.target.metastore.aborted_transactions_after(earlier_transaction) == 0, "Hive has not forgotten yet"
    scenario.assert_converges(history.committed_ids())
