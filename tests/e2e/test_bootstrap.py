"""What exists when a policy starts is copied, and replay goes on from there."""

import re

from harness.scenario import Scenario
from harness.waiting import until
from harness.warehouse import FULL_ACID, INSERT_ONLY
from hivelab.writer import Writer


def test_existing_tables_are_copied_and_then_followed(scenario: Scenario) -> None:
    acid, empty = scenario.create_tables("acid", "empty")
    parts = f"{scenario.database}.parts"
    scenario.source.sql(f"""
        insert into {acid} values (1, 'a'), (2, 'b'), (3, 'c');
        delete from {acid} where id = 1;
        create table {parts} (id int, v string) partitioned by (p string) {INSERT_ONLY};
        insert into {parts} values (1, 'a', 'x'), (2, 'b', 'a b/c:%');
        insert overwrite table {parts} partition (p = 'x') values (3, 'c');
    """)
    scenario.config.with_hadoop_conf_dir = True
    scenario.daemon.start()
    scenario.assert_converges({acid: [2, 3], empty: [], parts: [2, 3]})

    scenario.source.sql(f"""
        delete from {acid} where id = 2;
        insert into {empty} values (1, 'a');
        insert into {parts} values (4, 'd', 'x'), (5, 'e', 'new');
    """)
    scenario.assert_converges({acid: [3], empty: [1], parts: [2, 3, 4, 5]})


def test_a_table_that_was_made_transactional_keeps_its_older_rows(scenario: Scenario) -> None:
    """It lies under the external root, and its first files are in no ACID folder."""
    table = f"{scenario.database}.converted"
    scenario.source.sql(f"""
        create database {scenario.database};
        create table {table} (id int, v string) stored as orc tblproperties('no_auto_compaction'='true');
        insert into {table} values (1, 'a'), (2, 'b');
        alter table {table} set tblproperties('EXTERNAL'='FALSE', 'transactional'='true');
    """)
    scenario.start_and_catch_up()
    scenario.source.sql(f"delete from {table} where id = 1;\ninsert into {table} values (3, 'c')")
    scenario.assert_converges({table: [2, 3]})


def test_a_managed_folder_that_was_made_in_advance_is_used(scenario: Scenario, writer: Writer) -> None:
    folder = f"/custom/{scenario.database}"
    scenario.source.sql(f"create database {scenario.database} managedlocation '{folder}'")
    scenario.target.sql(f"insert overwrite directory '{folder}' select 1")
    table = f"{scenario.database}.t"
    scenario.source.sql(f"create table {table} (id int, v string) {FULL_ACID}")
    writer.commit_row(1, table)
    source, target = (f"{scenario.lab.root(side)}/custom" for side in ("source", "target"))
    scenario.config.locations = {source: target}
    scenario.daemon.start()
    scenario.assert_converges({table: [1]})


def test_compacted_tables_are_readable(scenario: Scenario, writer: Writer) -> None:
    """A compacted directory is named after a transaction of the source, which means nothing on the target."""
    major, minor = scenario.create_tables("major", "minor")
    for row_id in (1, 2, 3):
        writer.commit_row(row_id, major, minor)
    scenario.source.compact(major, "major")
    scenario.source.compact(minor, "minor")
    assert re.fullmatch(r"base_0000003_v\d+", " ".join(scenario.source.directories(major)))
    assert re.fullmatch(r"delta_0000001_0000003_v\d+", " ".join(scenario.source.directories(minor)))
    writer.commit_row(4, major, minor)

    scenario.start_and_catch_up()
    scenario.source.sql(f"delete from {major} where id = 2")
    scenario.assert_converges({major: [1, 3, 4], minor: [1, 2, 3, 4]})


def test_an_aborted_write_is_left_behind(scenario: Scenario, writer: Writer) -> None:
    (table,) = scenario.create_tables("t")
    scenario.source.sql(f"alter table {table} set tblproperties('no_cleanup'='true')")
    writer.commit_row(1, table)
    aborted = writer.begin()
    write_id = writer.insert(aborted, table, 2)
    writer.abort(aborted)
    writer.commit_row(3, table)

    scenario.daemon.start()
    scenario.assert_converges({table: [1, 3]})
    aborted_delta = f"delta_{write_id:07}_{write_id:07}_0000"
    assert aborted_delta in scenario.source.directories(table)
    assert aborted_delta not in scenario.target.directories(table)


def test_a_transaction_open_across_the_start_holds_its_table_until_it_ends(scenario: Scenario, writer: Writer) -> None:
    committed, aborted, free = scenario.create_tables("committed", "aborted", "free")
    writer.commit_row(1, committed, aborted, free)
    will_commit = writer.begin_with_row(2, committed)
    will_abort = writer.begin_with_row(2, aborted)
    writer.commit_row(3, committed, aborted)

    scenario.daemon.start()
    until("just the two tables are held", lambda: scenario.daemon.held_tables().keys() == {committed, aborted})
    assert not scenario.daemon.catches_up_within(2)

    writer.commit(will_commit)
    writer.abort(will_abort)
    scenario.assert_converges({committed: [1, 2, 3], aborted: [1, 3], free: [1]})


def test_a_target_database_with_foreign_tables_is_refused(scenario: Scenario, writer: Writer) -> None:
    (table,) = scenario.create_tables("ours")
    writer.commit_row(1, table)
    foreign = f"{scenario.database}.theirs"
    scenario.target.sql(f"""
        create database {scenario.database};
        create table {foreign} (id int, v string) {FULL_ACID};
        insert into {foreign} values (7, 'precious');
    """)

    scenario.daemon.start()
    until("the policy is refused", lambda: scenario.daemon.policy()["state"] == "refused")
    assert scenario.database in str(scenario.daemon.policy()["reason"])
    assert not scenario.daemon.catches_up_within(2)
    assert scenario.target.tables(scenario.database) == ["theirs"]
    assert scenario.target.ids(foreign) == [7]
