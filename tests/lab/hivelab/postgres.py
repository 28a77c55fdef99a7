"""The PostgreSQL server that holds both metastores' databases."""

import os
import pwd
import stat
from typing import Any

from .commands import Command, run
from .downloads import postgres_programs, schema_scripts
from .errors import LabError
from .layout import Lab
from .network import LOOPBACK


def initialise(lab: Lab) -> None:
    data = lab.path("postgres")
    data.mkdir()
    if os.geteuid() == 0:  # PostgreSQL refuses to run as root
        nobody = pwd.getpwnam("nobody")
        os.chown(data, nobody.pw_uid, nobody.pw_gid)
        lab.path().chmod(lab.path().stat().st_mode | stat.S_IXOTH)
    initdb = [postgres_programs() / "initdb", "--no-sync", "--no-locale", "--encoding=UTF8"]
    run([*initdb, "--username=hive", "--auth=trust", data], cwd=lab.dir, **as_owner(lab))


def as_owner(lab: Lab) -> dict[str, Any]:
    """The subprocess options that run a program as the owner of the data directory."""
    if os.geteuid() != 0:
        return {}
    data = lab.path("postgres").stat()
    return {"user": pwd.getpwuid(data.st_uid).pw_name, "group": data.st_gid, "extra_groups": []}


def server_command(lab: Lab) -> Command:
    settings = {
        "listen_addresses": LOOPBACK,
        "port": lab.port_of("postgres"),
        "unix_socket_directories": "",
        "max_connections": 300,
        "wal_level": "logical",
    }
    options = [f"--{key}={value}" for key, value in settings.items()]
    return [postgres_programs() / "postgres", "-D", lab.path("postgres"), *options]


def is_ready(lab: Lab) -> bool:
    try:
        query(lab, "postgres", "select 1")
    except LabError:
        return False
    return True


def create_metastore_database(lab: Lab, side: str) -> None:
    query(lab, "postgres", f"create database {side}")
    for script in schema_scripts(lab.release(side)):
        run([*client_command(lab, side), "--file", script])


def client_command(lab: Lab, database: str) -> Command:
    options = ["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1"]
    return [postgres_programs() / "psql", *options, lab.database(database)]


def query(lab: Lab, database: str, sql: str) -> str:
    """Returns a line for each row, with `|` between the columns. A side's database has that side's name."""
    return run([*client_command(lab, database), "--command", sql])
