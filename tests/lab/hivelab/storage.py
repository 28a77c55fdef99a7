"""Looks at a side's files."""

import json
from pathlib import Path
from urllib.parse import quote

from .layout import Lab
from .network import HTTP


def hdfs_is_ready(lab: Lab, side: str) -> bool:
    """Whether HDFS can take a write, which comes later than its NameNode listens."""
    beans = _ask_name_node(lab, side, "jmx?qry=Hadoop:service=NameNode,name=FSNamesystemState")
    return any(state["NumLiveDataNodes"] and state["FSState"] == "Operational" for state in json.loads(beans)["beans"])


def list_directory(lab: Lab, side: str, path: str) -> list[str]:
    """The names in `path`, which is relative to the side's root."""
    if lab.storage == "file":
        return sorted(entry.name for entry in Path(lab.root(side).removeprefix("file:"), path).iterdir())
    listing = json.loads(_ask_name_node(lab, side, f"webhdfs/v1/{quote(path)}?op=LISTSTATUS"))
    return sorted(status["pathSuffix"] for status in listing["FileStatuses"]["FileStatus"])


def _ask_name_node(lab: Lab, side: str, request: str) -> bytes:
    with HTTP.open(f"http://{lab.address(f'{side}-webhdfs')}/{request}", timeout=30) as reply:
        return bytes(reply.read())
