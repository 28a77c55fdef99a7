"""What only a metastore's own database can tell."""

import json
from collections import defaultdict

from hivelab import postgres
from hivelab.layout import Lab

_REPLAYED = 1  # TxnType.REPL_CREATED

# A trigger sees every value, however briefly it stood; polling would not.
_RECORD_NEXT_WRITE_IDS = """
create table if not exists next_write_id_history (position serial, database text, name text, next bigint);
create or replace function record_next_write_id() returns trigger language plpgsql as $$
begin
  insert into next_write_id_history (database, name, next) values (new."NWI_DATABASE", new."NWI_TABLE", new."NWI_NEXT");
  return null;
end $$;
create or replace trigger record_next_write_id after insert or update on "NEXT_WRITE_ID"
  for each row execute function record_next_write_id();
"""


class Metastore:
    def __init__(self, lab: Lab, side: str) -> None:
        self._lab = lab
        self._side = side

    def newest_event_id(self) -> int:
        return self._number('select max("EVENT_ID") from "NOTIFICATION_LOG"')

    def events_after(self, event_id: int) -> list[dict[str, object]]:
        """Notification events, with the fields of Hive's Thrift struct."""
        events = self._lines(f"""
            select json_build_object(
                'eventId', "EVENT_ID", 'eventTime', "EVENT_TIME", 'eventType', "EVENT_TYPE", 'dbName', "DB_NAME",
                'tableName', "TBL_NAME", 'message', "MESSAGE", 'messageFormat', "MESSAGE_FORMAT")
            from "NOTIFICATION_LOG" where "EVENT_ID" > {event_id} order by "EVENT_ID"
        """)
        return [json.loads(event) for event in events]

    def event_types_after(self, event_id: int) -> list[object]:
        return [event["eventType"] for event in self.events_after(event_id)]

    def write_log_rows(self, database: str) -> int:
        return self._number(
            f"""select count(*) from "TXN_WRITE_NOTIFICATION_LOG" where "WNL_DATABASE" = '{database}'"""
        )

    def newest_transaction_id(self) -> int:
        return self._number('select max("TXN_ID") from "TXNS"')

    def open_replayed_transactions_after(self, transaction_id: int) -> int:
        return self._number(f"""
            select count(*) from "TXNS"
            where "TXN_STATE" = 'o' and "TXN_TYPE" = {_REPLAYED} and "TXN_ID" > {transaction_id}
        """)

    def aborted_transactions_after(self, transaction_id: int) -> int:
        """Those that the cleaner has not yet forgotten."""
        return self._number(f"""select count(*) from "TXNS" where "TXN_STATE" = 'a' and "TXN_ID" > {transaction_id}""")

    def cleaned_compactions(self, table: str) -> int:
        return self._number(f"""
            select count(*) from "COMPLETED_COMPACTIONS"
            where "CC_STATE" = 's' and "CC_DATABASE" || '.' || "CC_TABLE" = '{table}'
        """)

    def unfinished_compactions(self, table: str) -> int:
        """Those that are queued or running. One that only waits for the cleaner changes nothing for a new query."""
        return self._number(f"""
            select count(*) from "COMPACTION_QUEUE"
            where "CQ_STATE" in ('i', 'w') and "CQ_DATABASE" || '.' || "CQ_TABLE" = '{table}'
        """)

    def next_write_ids(self, database: str) -> dict[str, int]:
        rows = self._lines(
            f"""select "NWI_TABLE", "NWI_NEXT" from "NEXT_WRITE_ID" where "NWI_DATABASE" = '{database}'"""
        )
        return {table: int(next_id) for table, next_id in (row.split("|") for row in rows)}

    def record_next_write_ids(self) -> None:
        self._lines(_RECORD_NEXT_WRITE_IDS)

    def next_write_id_history(self, database: str) -> dict[str, list[int]]:
        """Every value that each table's next write id has had since `record_next_write_ids`."""
        rows = self._lines(
            f"select name, next from next_write_id_history where database = '{database}' order by position"
        )
        history = defaultdict(list)
        for table, next_id in (row.split("|") for row in rows):
            history[table].append(int(next_id))
        return history

    def _lines(self, sql: str) -> list[str]:
        return postgres.query(self._lab, self._side, sql).splitlines()

    def _number(self, sql: str) -> int:
        (number,) = self._lines(sql)
        return int(number or 0)
