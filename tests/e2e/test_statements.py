"""Every kind of statement is replayed, both as it happens and from a backlog."""

import pytest

from harness.scenario import Scenario
from hivelab.errors import HiveError
from hivelab.hive import statements
from statement_cases import CASES, FAILS, Case

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES.keys())


@pytest.fixture
def names(scenario: Scenario) -> dict[str, str]:
    """The policy's databases, neither of which exists yet."""
    other = f"{scenario.database}_other"
    scenario.config.databases.append({"name": other})
    return {"db": scenario.database, "other": other}


def statements_of(case: Case, names: dict[str, str]) -> list[str]:
    return statements(f"create database {{db}};\n{case.script}".format_map(names))


def execute(scenario: Scenario, statement: str) -> None:
    if statement.startswith(FAILS):
        before = scenario.source.metastore.newest_event_id()
        with pytest.raises(HiveError):
            scenario.source.sql(statement.removeprefix(FAILS))
        assert {"ALLOC_WRITE_ID_EVENT", "ABORT_TXN"} <= set(scenario.source.metastore.event_types_after(before))
    else:
        scenario.source.sql(statement)


def assert_replayed(scenario: Scenario, case: Case, names: dict[str, str]) -> None:
    scenario.assert_converges({table.format_map(names): ids for table, ids in case.expected_ids.items()})
    for table in case.partitioned:
        listing = f"show partitions {table.format_map(names)}"
        assert scenario.target.sql(listing) == scenario.source.sql(listing)


@every_case
def test_live(scenario: Scenario, case: Case, names: dict[str, str]) -> None:
    scenario.start_and_catch_up()
    for statement in statements_of(case, names):
        execute(scenario, statement)
        scenario.daemon.catch_up()
    assert_replayed(scenario, case, names)


@every_case
def test_backlog(scenario: Scenario, case: Case, names: dict[str, str]) -> None:
    scenario.bootstrap_and_stop()
    for statement in statements_of(case, names):
        execute(scenario, statement)
    scenario.daemon.start()
    assert_replayed(scenario, case, names)
