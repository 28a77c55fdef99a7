"""A lab's description: its choices, folders, ports and addresses."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .errors import LabError
from .network import LOOPBACK
from .releases import NEWEST, RELEASES, Release

SIDES = ("source", "target")
SERVICES = ("postgres", "kafka", *(f"{side}-{kind}" for kind in ("hdfs", "hms", "sql") for side in SIDES))
PORT_COUNT = 30

_DESCRIPTION = "lab.json"
_SHARED_PORTS = ("postgres", "kafka", "controller")
_PORTS_OF_A_SIDE = ("hms", "sql", "hdfs", "webhdfs")


@dataclass(frozen=True)
class Lab:
    dir: str
    port: int
    source: str = NEWEST
    target: str = NEWEST
    storage: str = "hdfs"
    settings: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def exists(directory: str) -> bool:
        return Path(directory, _DESCRIPTION).exists()

    @staticmethod
    def open(directory: str) -> "Lab":
        if not Lab.exists(directory):
            raise LabError(f"no lab in {directory}: run `lab up`")
        return Lab(**json.loads(Path(directory, _DESCRIPTION).read_text()))

    def save(self) -> None:
        self.path(_DESCRIPTION).write_text(json.dumps(asdict(self)))

    def path(self, *parts: str) -> Path:
        return Path(self.dir, *parts)

    def release(self, side: str) -> Release:
        return RELEASES[self.source if side == "source" else self.target]

    def port_of(self, listener: str) -> int:
        side, _, kind = listener.rpartition("-")
        if not side:
            return self.port + _SHARED_PORTS.index(kind)
        return self.port + 10 * (1 + SIDES.index(side)) + _PORTS_OF_A_SIDE.index(kind)

    def address(self, listener: str) -> str:
        return f"{LOOPBACK}:{self.port_of(listener)}"

    def metastore(self, side: str) -> str:
        return f"thrift://{self.address(f'{side}-hms')}"

    def database(self, name: str) -> str:
        return f"postgresql://hive@{self.address('postgres')}/{name}"

    def conf_dir(self, side: str) -> Path:
        return self.path(side, "conf")

    def root(self, side: str) -> str:
        """The location under which this side keeps its files."""
        if self.storage == "hdfs":
            return f"hdfs://{self.address(f'{side}-hdfs')}"
        return f"file:{self.path(side, 'fs')}"

    def stages(self) -> list[list[str]]:
        """The services, in groups that need only the groups before them."""
        kinds = ("hdfs", "hms", "sql") if self.storage == "hdfs" else ("hms", "sql")
        return [["postgres", "kafka"], *([f"{side}-{kind}" for side in SIDES] for kind in kinds)]

    def info(self) -> dict[str, object]:
        sides = {
            side: {
                "hive": self.release(side).version,
                "metastore": self.metastore(side),
                "sql": f"http://{self.address(f'{side}-sql')}",
                "root": self.root(side),
                "hadoop_conf_dir": str(self.conf_dir(side)),
                "database": self.database(side),
            }
            for side in SIDES
        }
        return {"brokers": self.address("kafka"), **sides}
