"""The `lab` command."""

import argparse
import json
import os
import sys
from pathlib import Path

from . import hive, kafka, lifecycle, postgres, services
from .errors import LabError
from .layout import PORT_COUNT, SERVICES, SIDES, Lab
from .load import Load
from .network import free_ports
from .releases import NEWEST, RELEASES
from .writer import open_writer


def main() -> None:
    arguments = _parser().parse_args()
    try:
        if arguments.verb == "fetch":
            lifecycle.fetch([RELEASES[version] for version in arguments.release or [NEWEST]])
        elif arguments.verb == "up" and not Lab.exists(arguments.dir):
            _act_on(_new_lab(arguments), arguments)
        else:
            _act_on(Lab.open(arguments.dir), arguments)
    except LabError as failure:
        sys.exit(str(failure))


def _new_lab(arguments: argparse.Namespace) -> Lab:
    return Lab(
        dir=str(Path(arguments.dir).resolve()),
        port=arguments.port or free_ports(PORT_COUNT),
        source=arguments.source,
        target=arguments.target,
        storage=arguments.storage,
        settings=dict(arguments.set),
    )


def _act_on(lab: Lab, arguments: argparse.Namespace) -> None:
    match arguments.verb:
        case "up":
            lifecycle.up(lab)
            print(json.dumps(lab.info(), indent=2))
        case "info":
            print(json.dumps(lab.info(), indent=2))
        case "sql":
            print(hive.sql(lab, arguments.side, arguments.script or sys.stdin.read(), arguments.session), end="")
        case "psql":
            print(postgres.query(lab, arguments.side, arguments.query), end="")
        case "produce":
            print(*kafka.produce(lab, arguments.topic, sys.stdin.buffer.read().splitlines()), sep="\n")
        case "load":
            with open_writer(lab) as writer:
                load = Load(lab, writer, arguments.database, arguments.tables, arguments.rows)
                for commit in load.run(arguments.transactions, arguments.rate):
                    print(commit.table, commit.write_id, round(commit.requested_at * 1000), flush=True)
        case "kill":
            services.kill(lab, arguments.service)
        case "down":
            lifecycle.down(lab)


def _setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("expected KEY=VALUE")
    return key, value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Two real Hive warehouses and a real Kafka broker on loopback.")
    parser.add_argument("--dir", default=os.environ.get("LAB_DIR", "/tmp/hive-lab"), help="the lab's data and logs")
    verbs = parser.add_subparsers(dest="verb", required=True)

    up = verbs.add_parser("up", help="create the lab if need be, and start what is not running")
    up.add_argument("--port", type=int, default=19000, help=f"the first of {PORT_COUNT} ports, or 0 for free ones")
    for side in SIDES:
        up.add_argument(f"--{side}", choices=RELEASES, default=NEWEST)
    up.add_argument("--storage", choices=("hdfs", "file"), default="hdfs")
    up.add_argument("--set", type=_setting, action="append", default=[], metavar="KEY=VALUE", help="a Hive setting")

    fetch = verbs.add_parser("fetch", help="only download what `up` needs")
    fetch.add_argument("--release", choices=RELEASES, action="append")

    sql = verbs.add_parser("sql", help="run HiveQL from the argument or standard input")
    sql.add_argument("side", choices=SIDES)
    sql.add_argument("script", nargs="?")
    sql.add_argument("--session", default="main")

    psql = verbs.add_parser("psql", help="run SQL on a metastore's database")
    psql.add_argument("side", choices=SIDES)
    psql.add_argument("query")

    load = verbs.add_parser("load", help="commit many ACID inserts on the source")
    load.add_argument("database")
    load.add_argument("--tables", type=int, default=10)
    load.add_argument("--transactions", type=int, default=1000)
    load.add_argument("--rows", type=int, default=100, help="in each transaction")
    load.add_argument("--rate", type=float, default=0, help="commits a second, or 0 for no limit")

    verbs.add_parser("produce", help="send each line of standard input to Kafka").add_argument("topic")
    verbs.add_parser("kill", help="crash one service; `up` brings it back").add_argument("service", choices=SERVICES)
    verbs.add_parser("info", help="print the addresses as JSON")
    verbs.add_parser("down", help="stop everything and delete the lab")
    return parser
