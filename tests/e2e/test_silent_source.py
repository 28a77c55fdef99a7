"""The source does not log everything that it does."""

import pytest

from harness.scenario import Scenario
from harness.waiting import until
from harness.warehouse import INSERT_ONLY
from hivelab.errors import HiveError
from hivelab.writer import Writer


def test_the_loser_of_a_write_conflict_is_closed_on_the_target(scenario: Scenario, writer: Writer) -> None:
    (table,) = scenario.create_tables("t")
    scenario.start_and_catch_up()
    before = scenario.source.metastore.newest_event_id()
    loser, winner = writer.begin_with_row(1, table), writer.begin_with_row(2, table)
    writer.declare_update(loser, table)
    writer.declare_update(winner, table)
    writer.commit(winner)
    until("the loser is open on the target", lambda: scenario.target.ids(table) and scenario.open_target_transactions())

    with pytest.raises(HiveError, match="write conflict"):
        writer.commit(loser)
    assert "ABORT_TXN" not in scenario.source.metastore.event_types_after(before)
    writer.commit_row(3, table)
    scenario.assert_converges({table: [2, 3]})


def test_writes_without_a_write_log_are_found(scenario: Scenario) -> None:
    (acid,) = scenario.create_tables("acid")
    parts = f"{scenario.database}.parts"
    scenario.source.sql(f"create table {parts} (id int, v string) partitioned by (p string) {INSERT_ONLY}")
    scenario.start_and_catch_up()
    scenario.source.sql(
        f"""
        set hive.metastore.dml.events=false;
        insert into {acid} values (1, 'a'), (2, 'b');
        delete from {acid} where id = 1;
        insert into {parts} values (1, 'a', 'x');
        insert into {parts} values (2, 'b', 'x'), (3, 'c', 'y');
        """,
        session="without-dml-events",
    )
    assert scenario.source.metastore.write_log_rows(scenario.database) == 0
    scenario.assert_converges({acid: [2], parts: [1, 2, 3]})
