"""The daemon as an operator sees it: through its commands and its HTTP endpoints."""

import json
import re
import subprocess
from typing import cast

from harness.config import Config
from harness.process import Process, binary
from harness.status import PolicyStatus, RejectedRecord, Status
from harness.waiting import until
from hivelab.network import HTTP


class Daemon(Process):
    def __init__(self, config: Config) -> None:
        super().__init__("run", config)

    def start(self) -> None:
        self.launch()
        until("the daemon listens", self._is_healthy, interval=0.05)

    def command(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [str(binary()), *arguments, "--config", str(self.config.directory / "config.toml")]
        return subprocess.run(command, capture_output=True, text=True, check=False, timeout=600)

    def catches_up_within(self, seconds: int) -> bool:
        done = self.command("wait", self.config.policy, "--timeout", f"{seconds}s")
        assert done.returncode in (0, 1), done.stderr
        return done.returncode == 0

    def catch_up(self, timeout: int = 90) -> None:
        assert self.catches_up_within(timeout), f"not caught up after {timeout} s: {self.status()}"

    def status(self) -> Status:
        return cast(Status, self._report("status"))

    def policy(self) -> PolicyStatus:
        (policy,) = self.status()["policies"]
        return policy

    def held_tables(self) -> dict[str, str]:
        return {held["table"]: held["reason"] for held in self.policy()["held_tables"]}

    def unreachable_services(self) -> set[str]:
        return {problem["service"] for problem in self.status()["problems"]}

    def rejected_records(self) -> list[RejectedRecord]:
        return cast(list[RejectedRecord], self._report("log", "--rejected"))

    def get(self, path: str) -> str:
        with HTTP.open(f"http://{self.config.listen}{path}", timeout=10) as reply:
            return str(reply.read().decode())

    def metric(self, name: str) -> float:
        """The policy's value of `hivereplay_NAME`."""
        series = rf'^hivereplay_{name}{{[^}}]*policy="{self.config.policy}"[^}}]*}} (\S+)$'
        sample = re.search(series, self.get("/metrics"), re.MULTILINE)
        assert sample is not None, f"/metrics lacks hivereplay_{name}"
        return float(sample[1])

    def _report(self, *arguments: str) -> object:
        done = self.command(*arguments, "--json")
        assert done.stdout, f"`{' '.join(arguments)}` exited {done.returncode}: {done.stderr}"
        return json.loads(done.stdout)

    def _is_healthy(self) -> bool:
        assert self.is_running(), f"the daemon ended:\n{self.log()}"
        try:
            self.get("/healthz")
        except OSError:
            return False
        return True
