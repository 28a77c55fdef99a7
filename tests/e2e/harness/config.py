"""A daemon's configuration, with one policy from the lab's source to its target."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from hivelab.layout import Lab
from hivelab.network import LOOPBACK, free_ports


@dataclass
class Config:
    lab: Lab
    directory: Path
    policy: str
    databases: list[dict[str, str]]
    locations: dict[str, str] = field(default_factory=dict)
    relay: bool = True
    with_hadoop_conf_dir: bool = False
    listen: str = field(default_factory=lambda: f"{LOOPBACK}:{free_ports()}")

    @property
    def topic(self) -> str:
        return f"events-{self.policy}"

    def write(self) -> Path:
        policy: dict[str, object] = {"name": self.policy, "source": "primary", "target": "dr"}
        policy["databases"] = self.databases
        if self.locations:
            policy["locations"] = self.locations
        events = {"brokers": [self.lab.address("kafka")], "topic": self.topic, "relay": self.relay}
        sections = [
            _section("", {"state_dir": str(self.directory / "state"), "listen": self.listen}),
            _section("[clusters.primary]", self._cluster("source")),
            _section("[clusters.primary.events]", events),
            _section("[clusters.dr]", self._cluster("target")),
            _section("[[policies]]", policy),
        ]
        self.directory.mkdir(parents=True, exist_ok=True)
        path = self.directory / "config.toml"
        path.write_text("\n".join(sections))
        return path

    def _cluster(self, side: str) -> dict[str, object]:
        cluster: dict[str, object] = {"metastore": [self.lab.metastore(side)]}
        if self.with_hadoop_conf_dir:
            cluster["hadoop_conf_dir"] = str(self.lab.conf_dir(side))
        return cluster


def _section(header: str, settings: dict[str, object]) -> str:
    return f"{header}\n" + "".join(f"{key} = {_toml(value)}\n" for key, value in settings.items())


def _toml(value: object) -> str:
    # JSON differs from inline TOML only in its separators.
    return json.dumps(value, separators=(", ", " = "))
