"""Writes transactions that are easy to replay wrongly, and knows every state that the source went through."""

from harness.warehouse import Warehouse
from hivelab.writer import Writer

State = frozenset[tuple[str, int]]


class History:
    """Every transaction inserts one id of its own, into one of two tables or into both."""

    def __init__(self, writer: Writer, left: str, right: str) -> None:
        self.states: list[State] = [frozenset()]
        self._writer = writer
        self._left = left
        self._right = right
        self._last_id = 0
        self._uncommitted: dict[int, State] = {}

    def write_round(self) -> None:
        """Four commits, in another order than their write ids, around an abort whose files exist."""
        first_to_open = self._begin(self._left, self._right)
        doomed = self._begin(self._left, self._right)
        self._commit(self._begin(self._right))
        self._commit(self._begin(self._left))
        self._writer.abort(doomed)
        self._commit(first_to_open)
        self._commit(self._begin(self._left, self._right))

    def committed_ids(self) -> dict[str, list[int]]:
        return {
            table: sorted(row_id for name, row_id in self.states[-1] if name == table)
            for table in (self._left, self._right)
        }

    def read(self, warehouse: Warehouse) -> list[tuple[str, int]]:
        """Both tables' rows. One statement reads one snapshot."""
        query = " union all ".join(f"select '{table}', id from {table}" for table in (self._left, self._right))
        return [(table, int(row_id)) for table, row_id in map(str.split, warehouse.sql(query))]

    def commits_in(self, rows: list[tuple[str, int]]) -> int:
        """How many commits had given the source exactly these rows. Fails if it never had them."""
        state = frozenset(rows)
        assert len(state) == len(rows), f"a row is there twice: {sorted(rows)}"
        nearest = min(self.states, key=lambda candidate: len(candidate ^ state))
        assert state == nearest, "the source never had this state"
        return self.states.index(state)

    def _begin(self, *tables: str) -> int:
        self._last_id += 1
        transaction = self._writer.begin_with_row(self._last_id, *tables)
        self._uncommitted[transaction] = frozenset((table, self._last_id) for table in tables)
        return transaction

    def _commit(self, transaction: int) -> None:
        # Noted first, because a reader in another thread may see the commit before this call returns.
        self.states.append(self.states[-1] | self._uncommitted.pop(transaction))
        self._writer.commit(transaction)
