"""Starts and kills the lab's processes."""

import os
import signal
import subprocess
import time
from pathlib import Path

from . import java, kafka, postgres, storage
from .commands import Command, words
from .errors import LabError
from .layout import Lab
from .network import is_free, is_listening

_START_TIMEOUT_SECONDS = 180
_KILL_TIMEOUT_SECONDS = 30


def start(lab: Lab, services: list[str]) -> None:
    """Starts, side by side, those that are not running, and waits until they are ready."""
    started = {service: _spawn(lab, service) for service in services if _pid(lab, service) is None}
    deadline = time.monotonic() + _START_TIMEOUT_SECONDS
    for service, process in started.items():
        while not _is_ready(lab, service):
            if process.poll() is not None or time.monotonic() > deadline:
                log = lab.path(f"{service}.log")
                raise LabError(f"{service} did not start. {log} ends:\n{log.read_text(errors='replace')[-2000:]}")
            time.sleep(0.1)


def kill(lab: Lab, service: str) -> None:
    """Crashes the service, and returns once its port is free."""
    pid = _pid(lab, service)
    if pid is None:
        return
    # SIGQUIT is PostgreSQL's crash that also ends its children.
    os.kill(pid, signal.SIGQUIT if service == "postgres" else signal.SIGKILL)
    deadline = time.monotonic() + _KILL_TIMEOUT_SECONDS
    while _pid(lab, service) or not is_free(lab.port_of(service)):
        if time.monotonic() > deadline:
            raise LabError(f"{service} did not release port {lab.port_of(service)}")
        time.sleep(0.05)


def _command(lab: Lab, service: str) -> Command:
    side, _, kind = service.rpartition("-")
    port = lab.port_of(service)
    match kind:
        case "postgres":
            return postgres.server_command(lab)
        case "kafka":
            return kafka.server_command(lab)
        case "hdfs":
            return java.program(lab, "Hdfs", "hadoop", side=side)
        case "hms":
            return [*java.hive_program(lab, side, "org.apache.hadoop.hive.metastore.HiveMetaStore"), "-p", port]
        case _:
            return [*java.hive_program(lab, side, "Sql"), port]


def _spawn(lab: Lab, service: str) -> subprocess.Popen[bytes]:
    if not is_free(lab.port_of(service)):
        raise LabError(f"port {lab.port_of(service)} is taken; choose another with --port")
    with lab.path(f"{service}.log").open("a") as log:
        process = subprocess.Popen(
            words(_command(lab, service)),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=lab.dir,
            start_new_session=True,
            **(postgres.as_owner(lab) if service == "postgres" else {}),
        )
    lab.path(f"{service}.pid").write_text(str(process.pid))
    return process


def _is_ready(lab: Lab, service: str) -> bool:
    side, _, kind = service.rpartition("-")
    if not is_listening(lab.port_of(service)):
        return False
    if kind == "postgres":
        return postgres.is_ready(lab)
    return kind != "hdfs" or storage.hdfs_is_ready(lab, side)


def _pid(lab: Lab, service: str) -> int | None:
    """The service's process id, if that process is still this lab's."""
    try:
        pid = int(lab.path(f"{service}.pid").read_text())
        return pid if f"{lab.dir}/".encode() in Path(f"/proc/{pid}/cmdline").read_bytes() else None
    except OSError:
        return None
