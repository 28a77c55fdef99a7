"""Writes one side's Hadoop and Hive configuration."""

import os
import pwd
from collections.abc import Mapping
from pathlib import Path
from xml.sax.saxutils import escape

from .layout import Lab
from .network import LOOPBACK

Settings = Mapping[str, object]

_LISTENER = "org.apache.hive.hcatalog.listener.DbNotificationListener"

_ACID: Settings = {
    "hive.support.concurrency": "true",
    "hive.txn.manager": "org.apache.hadoop.hive.ql.lockmgr.DbTxnManager",
    "hive.exec.dynamic.partition.mode": "nonstrict",
    "hive.compactor.initiator.on": "true",
    "hive.compactor.worker.threads": 1,
    "hive.compactor.check.interval": "2s",
    "hive.compactor.cleaner.run.interval": "2s",
}

_QUERIES_INSIDE_THE_DRIVER: Settings = {
    "hive.exec.submitviachild": "false",
    "hive.exec.submit.local.task.via.child": "false",
    "hive.query.results.cache.enabled": "false",  # a test must see the files, not an earlier answer
    "hive.tez.container.size": 256,
    "mapreduce.framework.name": "local",
    "mapreduce.task.io.sort.mb": 16,
    "tez.am.tez-ui.webservice.enable": "false",
    "tez.ignore.lib.uris": "true",
    "tez.local.mode": "true",
    "tez.local.mode.without.network": "true",
    "tez.runtime.io.sort.mb": 16,
    "tez.runtime.optimize.local.fetch": "true",
}

_SHORT_POLLS: Settings = {
    "hive.exec.counters.pull.interval": 50,
    "hive.tez.dag.status.check.interval": "20ms",
    "mapreduce.client.completion.pollinterval": 50,
    "tez.dag.status.pollinterval-ms": 20,
    "tez.task.am.heartbeat.interval-ms.max": 10,
    "tez.task.get-task.sleep.interval-ms.max": 10,
}

_LOG4J_1 = """\
log4j.rootLogger=WARN,out
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.layout=org.apache.log4j.SimpleLayout
"""

_LOG4J_2 = """\
appender.out.type=Console
appender.out.name=out
appender.out.target=SYSTEM_ERR
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=%d %p %c{1} %m%n
rootLogger.level=WARN
rootLogger.appenderRef.out.ref=out
"""


def write(lab: Lab, side: str) -> None:
    conf = lab.conf_dir(side)
    for folder in ("hdfs", "datanode", "static"):  # the web servers refuse to start without them
        (conf / "webapps" / folder).mkdir(parents=True)
    _write_site(conf / "core-site.xml", _core_site(lab, side))
    _write_site(conf / "hdfs-site.xml", _hdfs_site(lab, side))
    _write_site(conf / "hive-site.xml", _hive_site(lab, side))
    (conf / "log4j.properties").write_text(_LOG4J_1)
    (conf / "log4j2.properties").write_text(_LOG4J_2)


def _write_site(path: Path, settings: Settings) -> None:
    properties = "".join(
        f"  <property><name>{key}</name><value>{escape(str(value))}</value></property>\n"
        for key, value in settings.items()
    )
    path.write_text(f"<configuration>\n{properties}</configuration>\n")


def _core_site(lab: Lab, side: str) -> Settings:
    proxy_users = (pwd.getpwuid(os.geteuid()).pw_name, "hive")  # only these may read notifications
    return {
        "fs.defaultFS": lab.root(side) if lab.storage == "hdfs" else "file:///",
        "fs.file.impl": "org.apache.hadoop.fs.LocalFileSystem",
        "fs.trash.interval": 60 if lab.storage == "hdfs" else 0,  # a local trash would be in the user's home
        "ipc.client.connection.maxidletime": 2000,  # so that no stale connection outlives a restart of HDFS
        "hadoop.tmp.dir": lab.path(side, "tmp"),
        **{f"hadoop.proxyuser.{user}.{scope}": "*" for user in proxy_users for scope in ("hosts", "groups")},
    }


def _hdfs_site(lab: Lab, side: str) -> Settings:
    return {
        "dfs.replication": 1,
        "dfs.namenode.name.dir": lab.path(side, "name"),
        "dfs.namenode.http-address": lab.address(f"{side}-webhdfs"),
        "dfs.namenode.acls.enabled": "true",
        "dfs.namenode.safemode.extension": 0,
        "dfs.datanode.data.dir": lab.path(side, "data"),
        "dfs.datanode.hostname": LOOPBACK,
        **{f"dfs.datanode.{key}": f"{LOOPBACK}:0" for key in ("address", "http.address", "ipc.address")},
        "dfs.client.block.write.locateFollowingBlock.initial.delay.ms": 5,
        "dfs.client.block.write.locateFollowingBlock.retries": 12,
    }


def _hive_site(lab: Lab, side: str) -> Settings:
    root, release = lab.root(side), lab.release(side)
    metastore = {
        "javax.jdo.option.ConnectionURL": f"jdbc:postgresql://{lab.address('postgres')}/{side}",
        "javax.jdo.option.ConnectionDriverName": "org.postgresql.Driver",
        "javax.jdo.option.ConnectionUserName": "hive",
        "hive.metastore.schema.verification": "false",
        "hive.metastore.uris": lab.metastore(side),
        "metastore.thrift.bind.host": LOOPBACK,
    }
    replication = {
        "hive.metastore.transactional.event.listeners": _LISTENER if release.logs_events else "",
        "hive.metastore.dml.events": "true",
        "hive.repl.cm.enabled": "true" if lab.storage == "hdfs" else "false",  # it needs HDFS's checksums
    }
    folders = {
        "hive.metastore.warehouse.dir": f"{root}/warehouse/managed",
        "hive.metastore.warehouse.external.dir": f"{root}/warehouse/external",
        "hive.repl.cmrootdir": f"{root}/cmroot",
        "hive.repl.rootdir": f"{root}/repl",
        "hive.repl.replica.functions.root.dir": f"{root}/functions",
        "hive.user.install.directory": f"{root}/tmp/user",
        # On the default file system. Tez also makes the same path locally, so it has to lie inside the lab.
        "hive.exec.scratchdir": lab.path(side, "queries"),
        "hive.exec.local.scratchdir": lab.path(side, "scratch"),
        "mapreduce.jobtracker.staging.root.dir": lab.path(side, "staging"),
        "mapreduce.jobtracker.system.dir": lab.path(side, "system"),
        "tez.staging-dir": f"{root}/tmp/tez",
    }
    common = {**_ACID, **_QUERIES_INSIDE_THE_DRIVER, **_SHORT_POLLS}
    return {**metastore, **replication, **folders, **common, **release.settings, **lab.settings}
