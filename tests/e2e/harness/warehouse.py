"""One side of the lab, as Hive shows it to a reader."""

from dataclasses import dataclass

from harness.metastore import Metastore
from harness.waiting import until
from hivelab import hive, storage
from hivelab.layout import Lab

# Compaction happens only where a test asks for it, so that each test takes the path that it names.
FULL_ACID = "stored as orc tblproperties('transactional'='true', 'no_auto_compaction'='true')"
INSERT_ONLY = (
    "stored as textfile "
    "tblproperties('transactional'='true', 'transactional_properties'='insert_only', 'no_auto_compaction'='true')"
)


@dataclass(frozen=True)
class Answers:
    """What Hive says about a table whose first column is `id`."""

    rows: list[str]
    count: int
    lowest_and_highest_id: str


class Warehouse:
    def __init__(self, lab: Lab, side: str) -> None:
        self.metastore = Metastore(lab, side)
        self._lab = lab
        self._side = side

    def sql(self, script: str, session: str = "main") -> list[str]:
        return hive.sql(self._lab, self._side, script, session).splitlines()

    def tables(self, database: str) -> list[str]:
        return sorted(self.sql(f"show tables in {database}"))

    def ids(self, table: str) -> list[int]:
        return sorted(map(int, self.sql(f"select id from {table}")))

    def answers(self, table: str) -> Answers:
        # Separate queries, because Hive answers one from statistics only if it can answer all of it.
        rows = sorted(self.sql(f"select * from {table}"))
        (count,) = self.sql(f"select count(*) from {table}")
        (extremes,) = self.sql(f"select min(id), max(id) from {table}")
        return Answers(rows, int(count), extremes)

    def directories(self, table: str) -> list[str]:
        """What Hive would read in the folder of a table at its default location."""
        database, name = table.split(".")
        entries = storage.list_directory(self._lab, self._side, f"warehouse/managed/{database}.db/{name}")
        return [entry for entry in entries if not entry.startswith((".", "_"))]

    def compact(self, table: str, kind: str) -> None:
        """Returns once the cleaner has removed what the compaction replaced."""
        before = self.metastore.cleaned_compactions(table)
        self.sql(f"alter table {table} compact '{kind}'")
        until(f"{table} is compacted and cleaned", lambda: self.metastore.cleaned_compactions(table) > before, 120, 0.5)
