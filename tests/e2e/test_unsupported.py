"""An event that cannot be replayed holds its table, says so, and stops no other table."""

import pytest

from harness.scenario import Scenario
from harness.waiting import until
from hivelab.writer import Writer


@pytest.mark.parametrize(
    ("statement", "affected"),
    [
        pytest.param("alter table {db}.t rename to {db}.renamed", {"t", "renamed"}, id="rename"),
        pytest.param("drop table {db}.t", {"t"}, id="drop"),
        pytest.param("create external table {db}.outside (id int)", {"outside"}, id="external-table"),
    ],
)
def test_only_its_table_is_held(scenario: Scenario, writer: Writer, statement: str, affected: set[str]) -> None:
    table, bystander = scenario.create_tables("t", "bystander")
    writer.commit_row(1, table, bystander)
    scenario.start_and_catch_up()

    scenario.source.sql(statement.format(db=scenario.database))
    writer.commit_row(2, bystander)
    until("the other table goes on", lambda: scenario.target.ids(bystander) == [1, 2])
    held = until("a table is held", scenario.daemon.held_tables)
    assert held.keys() <= {f"{scenario.database}.{name}" for name in affected}
    assert all(held.values()), "a held table says why"
    assert scenario.daemon.metric("held_tables") == len(held)
    assert scenario.target.ids(table) == [1]
    assert not scenario.daemon.catches_up_within(1)

    scenario.daemon.stop()
    scenario.daemon.start()
    until("the restart holds the same", lambda: scenario.daemon.held_tables().keys() == held.keys())
