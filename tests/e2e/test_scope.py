"""A policy replicates the tables that it names, under the names that it gives."""

from harness.scenario import Scenario
from hivelab.writer import Writer


def test_filters_and_target_name_apply_to_old_and_new_tables(scenario: Scenario, writer: Writer) -> None:
    copy = f"{scenario.database}_copy"
    scenario.config.databases = [
        {"name": scenario.database, "target_name": copy, "include": "SALES_.*", "exclude": ".*_tmp"}
    ]
    old = scenario.create_tables("sales_old", "sales_old_tmp", "presales_old")
    writer.commit_row(1, *old)
    scenario.start_and_catch_up()
    new = scenario.create_tables("sales_new", "sales_new_tmp", "presales_new")
    writer.commit_row(2, *old, *new)

    scenario.daemon.catch_up()
    assert scenario.target.tables(copy) == ["sales_new", "sales_old"]
    assert scenario.database not in scenario.target.sql("show databases")
    scenario.assert_alike(old[0], [1, 2], target_table=f"{copy}.sales_old")
    scenario.assert_alike(new[0], [2], target_table=f"{copy}.sales_new")
