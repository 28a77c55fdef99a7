"""Others can produce the topic's records, and a record that cannot be decoded costs nothing."""

import json
from collections.abc import Callable

from harness.scenario import Scenario
from harness.waiting import until
from hivelab import kafka
from hivelab.writer import Writer

Event = dict[str, object]


def as_json(event: Event) -> bytes:
    return json.dumps(event).encode()


class BareProducer:
    """Stands in for the relay, with nothing but the rows of the source's notification log."""

    def __init__(self, scenario: Scenario) -> None:
        scenario.config.relay = False
        self._scenario = scenario
        self._published = scenario.source.metastore.newest_event_id()

    def publish_until_caught_up(self, encode: Callable[[Event], bytes] = as_json) -> None:
        # More than once, because the source's compactor may log events of its own at any time.
        def caught_up() -> bool:
            if events := self._scenario.source.metastore.events_after(self._published):
                kafka.produce(self._scenario.lab, self._scenario.config.topic, map(encode, events))
                self._published = int(str(events[-1]["eventId"]))
            return self._scenario.daemon.catches_up_within(5)

        until("the daemon has caught up", caught_up)


def test_garbage_is_kept_and_shown(scenario: Scenario, writer: Writer) -> None:
    (table,) = scenario.create_tables("t")
    scenario.start_and_catch_up()
    writer.commit_row(1, table)
    garbage = [b"plain words", b'{"eventId": "seven"}', b"\xff\xfe\x00\x01"]
    offsets = kafka.produce(scenario.lab, scenario.config.topic, garbage)
    writer.commit_row(2, table)
    scenario.assert_converges({table: [1, 2]})

    scenario.daemon.stop()
    scenario.start_and_catch_up()
    rejected = {record["offset"]: record for record in scenario.daemon.rejected_records()}
    assert sorted(rejected) == offsets
    assert all(record["reason"] for record in rejected.values())
    assert rejected[offsets[0]]["payload"] == "plain words"
    assert [source["rejected_records"] for source in scenario.daemon.status()["sources"]] == [len(garbage)]


def test_bare_notification_events_are_enough(scenario: Scenario) -> None:
    (table,) = scenario.create_tables("t")
    producer = BareProducer(scenario)
    scenario.daemon.start()
    producer.publish_until_caught_up()

    scenario.source.sql(f"""
        insert into {table} values (1, 'a'), (2, 'b');
        delete from {table} where id = 1;
    """)
    assert not scenario.daemon.catches_up_within(2), "events came by another way than Kafka"
    producer.publish_until_caught_up()
    assert scenario.daemon.rejected_records() == []
    scenario.assert_alike(table, [2])


def test_the_event_of_a_damaged_record_is_fetched_from_the_source(scenario: Scenario, writer: Writer) -> None:
    def cut_allocations_short(event: Event) -> bytes:
        return as_json(event)[:40] if event["eventType"] == "ALLOC_WRITE_ID_EVENT" else as_json(event)

    (table,) = scenario.create_tables("t")
    producer = BareProducer(scenario)
    scenario.daemon.start()
    producer.publish_until_caught_up()

    writer.commit_row(1, table)
    producer.publish_until_caught_up(cut_allocations_short)
    assert len(scenario.daemon.rejected_records()) == 1
    scenario.assert_alike(table, [1])
