"""What differs between the Hive releases that the lab can run."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Release:
    version: str
    jdk: int
    schema_artifact: str  # the Maven artifact whose archive holds the SQL scripts
    schema_scripts: list[str]
    settings: dict[str, str]
    schema_patch: str | None = None
    logs_events: bool = True
    binds_every_interface: bool = False


_HOUSEKEEPERS = ("AcidHouseKeeper", "CompactionHouseKeeper", "AcidTxnCleaner", "AcidOpenTxnsCounter")

_ON_MAPREDUCE = {
    "hive.execution.engine": "mr",
    "hive.auto.convert.join": "false",  # its map join breaks MERGE
}

_HIVE_4 = {
    "hive.execution.engine": "tez",
    # HiveServer2 declares these itself.
    "hive.metastore.client.capabilities": (
        "EXTREAD,EXTWRITE,HIVEBUCKET2,HIVEFULLACIDREAD,HIVEFULLACIDWRITE,HIVEMANAGEDINSERTREAD,"
        "HIVEMANAGEDINSERTWRITE,HIVEMANAGESTATS,HIVECACHEINVALIDATE,HIVESQL,HIVEMQT,HIVEONLYMQTWRITE"
    ),
    "hive.compactor.cleaner.on": "true",
    "hive.compactor.wait.timeout": "60000",
    "hive.compactor.worker.sleep.time": "1s",
    "hive.compactor.worker.max.sleep.time": "1s",
    "metastore.acid.txn.cleaner.interval": "2s",
    "metastore.acid.housekeeper.interval": "5s",
    # Elected by lock, a metastore that was killed would do no housekeeping until its old lock timed out.
    "metastore.housekeeping.leader.election": "host",
}

_ALL = (
    Release(
        version="4.2",
        jdk=21,
        schema_artifact="hive-standalone-metastore-server:4.0.1",
        schema_scripts=["hive-schema-4.0.0"],
        schema_patch="schema-4.2.sql",
        settings={
            **_HIVE_4,
            # The defaults name Iceberg classes that the lab lacks, and then no housekeeping runs at all.
            "hive.compactor.table.optimizers": "org.apache.hadoop.hive.ql.txn.compactor.AcidTableOptimizer",
            "metastore.task.threads.remote": ",".join(
                f"org.apache.hadoop.hive.metastore.txn.service.{name}Service" for name in _HOUSEKEEPERS
            ),
        },
    ),
    Release(
        version="4.0",
        jdk=8,
        schema_artifact="hive-standalone-metastore-server:4.0.1",
        schema_scripts=["hive-schema-4.0.0"],
        settings=_HIVE_4,
        logs_events=False,
    ),
    Release(
        version="3.1",
        jdk=8,
        schema_artifact="hive-standalone-metastore:3.1.3",
        schema_scripts=["hive-schema-3.1.0"],
        settings={
            **_ON_MAPREDUCE,
            # Merging a partition's column statistics fails the INSERT.
            "hive.stats.column.autogather": "false",
            # With DML events, the check fails every write to an insert-only table.
            "metastore.client.capability.check": "false",
        },
        binds_every_interface=True,
    ),
    Release(
        version="2.3",
        jdk=8,
        schema_artifact="hive-standalone-metastore:3.1.3",
        schema_scripts=[
            "hive-schema-1.2.0",
            "upgrade-1.2.0-to-2.0.0",
            "upgrade-2.0.0-to-2.1.0",
            "upgrade-2.1.0-to-2.2.0",
            "upgrade-2.2.0-to-2.3.0",
        ],
        settings=_ON_MAPREDUCE,
        binds_every_interface=True,
    ),
)

RELEASES = {release.version: release for release in _ALL}
NEWEST = _ALL[0].version
