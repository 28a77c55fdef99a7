"""Each side compacts and cleans by itself, and replay is not disturbed."""

import time

from harness.scenario import Scenario
from harness.waiting import until
from hivelab.writer import Writer

INITIATOR_INTERVAL_SECONDS = 2
COMPACTS_EARLY = (
    "stored as orc tblproperties('transactional'='true', 'compactorthreshold.hive.compactor.delta.num.threshold'='3')"
)


def stop_compacting(scenario: Scenario, table: str) -> None:
    """On either side, the lab's eager cleaner can remove a base from under a query that a compaction overtakes."""
    scenario.source.sql(f"alter table {table} set tblproperties('no_auto_compaction'='true')")
    scenario.daemon.catch_up()
    time.sleep(2 * INITIATOR_INTERVAL_SECONDS)  # a round that is under way may still queue one
    sides = (scenario.source.metastore, scenario.target.metastore)
    until("no compaction is left", lambda: not any(side.unfinished_compactions(table) for side in sides), timeout=120)
    # The lab's writer sends no snapshot with its alter, so a compaction's ANALYZE can leave the source a wrong count.
    scenario.source.sql(f"analyze table {table} compute statistics")


def test_the_target_compacts_by_itself_and_replay_goes_on(scenario: Scenario, writer: Writer) -> None:
    (table,) = scenario.create_tables("t", storage=COMPACTS_EARLY)
    scenario.start_and_catch_up()
    ids: list[int] = []

    def compacted_after_another_commit() -> bool:
        ids.append(len(ids) + 1)
        writer.commit_row(ids[-1], table)
        scenario.daemon.catch_up()
        return scenario.target.metastore.cleaned_compactions(table) > 0

    until("the target has compacted", compacted_after_another_commit, timeout=150, interval=1)
    assert "delta_0000001_0000001_0000" not in scenario.target.directories(table)

    stop_compacting(scenario, table)
    # These must find rows that the target's compactor has rewritten.
    scenario.source.sql(f"""
        delete from {table} where id = 1;
        update {table} set v = 'updated' where id = 2;
    """)
    scenario.assert_converges({table: ids[1:]})


def test_a_backlog_whose_files_the_source_has_cleaned_converges(scenario: Scenario, writer: Writer) -> None:
    table, neighbour = scenario.create_tables("t", "neighbour")
    writer.commit_row(1, table)
    scenario.bootstrap_and_stop()
    writer.commit_row(2, table, neighbour)
    writer.commit_row(3, table)
    scenario.source.sql(f"delete from {table} where id = 1")
    scenario.source.compact(table, "major")
    assert [name.split("_")[0] for name in scenario.source.directories(table)] == ["base"]
    writer.commit_row(4, table, neighbour)

    scenario.daemon.start()
    scenario.assert_converges({table: [2, 3, 4], neighbour: [2, 4]})
    scenario.source.sql(f"delete from {table} where id = 3")
    scenario.assert_converges({table: [2, 4]})
