"""Finds out when commits become readable on the target, without asking the daemon."""

import math
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hivelab import postgres
from hivelab.commands import words
from hivelab.layout import Lab

# When each table's write id was first seen readable, in seconds since the epoch: late by up to one poll.
Sightings = dict[tuple[str, int], float]

_POLL_SECONDS = 0.02

# For each table, the time and the write id up to which a reader's snapshot has no open transaction.
_READABLE_WRITE_IDS = """
select extract(epoch from clock_timestamp()), "NWI_TABLE", coalesce((
    select min("T2W_WRITEID") from "TXN_TO_WRITE_ID" join "TXNS" on "TXN_ID" = "T2W_TXNID"
    where "TXN_STATE" <> 'c' and "T2W_DATABASE" = "NWI_DATABASE" and "T2W_TABLE" = "NWI_TABLE"
), "NWI_NEXT") - 1
from "NEXT_WRITE_ID" where "NWI_DATABASE" = '{database}'
\\watch {interval}
"""


@contextmanager
def watch(lab: Lab, target_database: str) -> Iterator[Sightings]:
    """Polls the target's database during the block. The sightings are filled in when it ends."""
    sightings: Sightings = {}
    with tempfile.TemporaryDirectory() as directory:
        script, output = Path(directory, "poll.sql"), Path(directory, "polls")
        script.write_text(_READABLE_WRITE_IDS.format(database=target_database, interval=_POLL_SECONDS))
        command = [*postgres.client_command(lab, "target"), "--file", script, "--output", output]
        with subprocess.Popen(words(command)) as poller:
            try:
                yield sightings
                time.sleep(25 * _POLL_SECONDS)  # so that a poll follows the last commit
            finally:
                poller.terminate()
        sightings.update(_first_sightings(output.read_text()))


def _first_sightings(polls: str) -> Sightings:
    readable_at = {}
    highest: dict[str, int] = defaultdict(int)
    complete_lines = polls.split("\n")[:-1]
    for seen_at, table, write_id in (line.split("|") for line in complete_lines if line):
        while highest[table] < int(write_id):
            highest[table] += 1
            readable_at[table, highest[table]] = float(seen_at)
    return readable_at


def percentile(values: list[float], percent: int) -> float:
    """By nearest rank, so always a value that was measured."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]
