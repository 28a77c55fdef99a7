"""Files are copied to and from local or mounted folders."""

from contextlib import closing
from pathlib import Path

from harness.scenario import Scenario
from harness.warehouse import FULL_ACID
from hivelab import lifecycle


def assert_bootstraps_and_replays(scenario: Scenario, target_folder: Path) -> None:
    table = f"{scenario.database}.t"
    scenario.source.sql(f"""
        create database {scenario.database};
        create table {table} (id int, v string) partitioned by (p string) {FULL_ACID};
        insert into {table} values (1, 'a', 'x'), (2, 'b', 'a b/c:%');
    """)
    scenario.start_and_catch_up()
    scenario.source.sql(f"""
        insert into {table} values (3, 'c', 'a b/c:%'), (4, 'd', 'new');
        delete from {table} where id = 1;
    """)
    scenario.assert_converges({table: [2, 3, 4]})
    partitions = {file.parent.parent.name for file in target_folder.glob(f"{scenario.database}.db/t/*/*/bucket_*")}
    assert partitions == {"p=x", "p=a b%2Fc%3A%25", "p=new"}


def test_from_hdfs_to_a_folder(scenario: Scenario, tmp_path: Path) -> None:
    folder = tmp_path / "mounted"
    scenario.config.locations = {f"{scenario.lab.root('source')}/warehouse": folder.as_uri()}
    assert_bootstraps_and_replays(scenario, folder / "managed")


def test_between_warehouses_without_hdfs(tmp_path: Path) -> None:
    with lifecycle.temporary(storage="file") as lab, closing(Scenario(lab, tmp_path)) as scenario:
        assert_bootstraps_and_replays(scenario, lab.path("target", "fs", "warehouse", "managed"))
