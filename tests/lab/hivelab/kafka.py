"""The Kafka broker, and a producer for it."""

import base64
from collections.abc import Iterable

from . import java
from .commands import Command, run
from .layout import Lab

_PROPERTIES = "kafka.properties"
_CLUSTER_ID = "bGFiLWNsdXN0ZXItaWQtMQ"


def initialise(lab: Lab) -> None:
    settings = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@{lab.address('controller')}",
        "controller.listener.names": "CONTROLLER",
        "listeners": f"PLAINTEXT://{lab.address('kafka')},CONTROLLER://{lab.address('controller')}",
        "log.dirs": lab.path("kafka"),
        "offsets.topic.replication.factor": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "group.initial.rebalance.delay.ms": 0,
    }
    lab.path(_PROPERTIES).write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    storage_tool = java.program(lab, "kafka.tools.StorageTool", "kafka")
    run([*storage_tool, "format", "--cluster-id", _CLUSTER_ID, "--config", lab.path(_PROPERTIES)])


def server_command(lab: Lab) -> Command:
    return [*java.program(lab, "kafka.Kafka", "kafka"), lab.path(_PROPERTIES)]


def produce(lab: Lab, topic: str, values: Iterable[bytes]) -> list[int]:
    """Appends a record without key or headers for each value, and returns their offsets."""
    lines = "".join(f"{base64.b64encode(value).decode()}\n" for value in values)
    offsets = run([*java.program(lab, "Produce", "kafka"), lab.address("kafka"), topic], input=lines)
    return [int(offset) for offset in offsets.split()]
