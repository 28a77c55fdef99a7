"""Runs HiveQL through Hive's own query driver."""

import re
import urllib.error

from .errors import HiveError, LabError
from .layout import Lab
from .network import HTTP

_STATEMENT_END = re.compile(r";[ \t]*$", re.MULTILINE)
_TIMEOUT_SECONDS = 900


def statements(script: str) -> list[str]:
    """Splits at each `;` that ends a line."""
    return [statement.strip() for statement in _STATEMENT_END.split(script) if statement.strip()]


def sql(lab: Lab, side: str, script: str, session: str = "main") -> str:
    """Returns a line for each row, with tabs between the columns."""
    return "".join(_execute(lab, side, statement, session) for statement in statements(script))


def _execute(lab: Lab, side: str, statement: str, session: str) -> str:
    url = f"http://{lab.address(f'{side}-sql')}/{session}"
    try:
        with HTTP.open(url, statement.encode(), _TIMEOUT_SECONDS) as reply:
            return str(reply.read().decode())
    except urllib.error.HTTPError as failure:
        raise HiveError(f"{statement[:200]}: {failure.read().decode()}") from None
    except urllib.error.URLError as failure:
        raise LabError(f"{side}-sql is unreachable ({failure.reason}): run `lab up`") from None
