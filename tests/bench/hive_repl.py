"""The baseline: Hive's own replication."""

import time

from hivelab import hive
from hivelab.layout import Lab


def replicate(lab: Lab, database: str, target_database: str) -> float:
    """Runs REPL DUMP and REPL LOAD, and returns their seconds. The first call bootstraps."""
    options = f"with ('hive.repl.rootdir'='{lab.root('source')}/repl')"
    start = time.monotonic()
    hive.sql(lab, "source", f"repl dump {database} {options}", session="repl")
    hive.sql(lab, "target", f"repl load {database} into {target_database} {options}", session="repl")
    return time.monotonic() - start
