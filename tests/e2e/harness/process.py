"""A long-running `hivereplay` process."""

import os
import re
import subprocess
from pathlib import Path

from harness.config import Config

_DEBUG_BUILD = Path(__file__).resolve().parents[3] / "target/debug/hivereplay"


def binary() -> Path:
    path = Path(os.environ.get("HIVEREPLAY", _DEBUG_BUILD)).resolve()
    if not path.exists():
        raise FileNotFoundError(f"no {path}: run `cargo build --features failpoints`, or set HIVEREPLAY")
    return path


class Process:
    """`hivereplay VERB`, which can be started again after it has ended. Its log is kept over restarts."""

    def __init__(self, verb: str, config: Config) -> None:
        self.config = config
        self._verb = verb
        self._log = config.directory / f"{verb}.log"
        self._child: subprocess.Popen[bytes] | None = None

    def launch(self, failpoint: str | None = None) -> None:
        """Returns at once, before the process is ready."""
        assert not self.is_running()
        command = [str(binary()), self._verb, "--config", str(self.config.write())]
        environment = {**os.environ, "HIVEREPLAY_FAILPOINT": failpoint} if failpoint else None
        with self._log.open("a") as log:
            self._child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)

    def is_running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def exit_status(self, timeout: float = 60) -> int:
        """Waits for the end. A signal's number comes back negated."""
        assert self._child is not None
        return self._child.wait(timeout)

    def stop(self, timeout: float = 10) -> None:
        assert self._child is not None
        assert self.is_running(), f"`{self._verb}` had already ended with status {self._child.returncode}"
        self._child.terminate()
        status = self.exit_status(timeout)
        assert status == 0, f"`{self._verb}` answered SIGTERM with status {status}"

    def kill(self) -> None:
        if self._child is not None:
            self._child.kill()
            self._child.wait()

    def log(self) -> str:
        return self._log.read_text(errors="replace") if self._log.exists() else ""

    def peak_memory_bytes(self) -> int:
        assert self._child is not None
        kibibytes = re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{self._child.pid}/status").read_text())
        assert kibibytes is not None
        return int(kibibytes[1]) * 1024
