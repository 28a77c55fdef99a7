"""Runs a program to its end."""

import subprocess
from collections.abc import Sequence
from typing import Any

from .errors import LabError

Command = Sequence[object]


def words(command: Command) -> list[str]:
    return [str(part) for part in command]


def run(command: Command, **options: Any) -> str:  # noqa: ANN401 - they go to subprocess.run as they are
    """Returns the standard output, or raises with the end of what the program printed."""
    try:
        done = subprocess.run(words(command), capture_output=True, text=True, check=False, **options)
    except FileNotFoundError as missing:
        raise LabError(f"{missing.filename} is not installed") from None
    except PermissionError:
        raise LabError(f"{options.get('user', 'this user')} may not run {command[0]}") from None
    if done.returncode:
        raise LabError(f"{command[0]} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return str(done.stdout)
