"""The RPO is honest: small when all is well, and growing with the clock when something is down."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from harness.daemon import Daemon
from harness.scenario import Scenario
from harness.waiting import until
from hivelab import lifecycle, services
from hivelab.layout import Lab
from hivelab.writer import Writer

HEALTHY_RPO_SECONDS = 3
CLOCK_TOLERANCE_SECONDS = 0.05


@contextmanager
def outage(lab: Lab, service: str) -> Iterator[None]:
    services.kill(lab, service)
    try:
        yield
    finally:
        lifecycle.up(lab)


def assert_rpo_grows_with_the_clock(daemon: Daemon, unreplicated_since: float) -> None:
    """Replicated-through stands still, no later than the given `time.monotonic()`."""
    until("the RPO passes its healthy range", lambda: daemon.metric("rpo_seconds") > HEALTHY_RPO_SECONDS)
    earliest, latest = [], []
    for _ in range(5):
        before, rpo, after = time.monotonic(), daemon.metric("rpo_seconds"), time.monotonic()
        earliest.append(before - rpo)
        latest.append(after - rpo)
        time.sleep(1)
    assert max(earliest) <= min(latest) + CLOCK_TOLERANCE_SECONDS, "the RPO did not grow by a second each second"
    assert max(earliest) <= unreplicated_since + CLOCK_TOLERANCE_SECONDS, "the RPO claims more than is replicated"
    assert min(latest) > unreplicated_since - 10, "the RPO forgot what was replicated before the outage"


def assert_names(daemon: Daemon, service: str) -> None:
    until(f"status names {service}", lambda: service in daemon.unreachable_services())


def assert_recovers(daemon: Daemon) -> None:
    until("the RPO falls", lambda: daemon.metric("rpo_seconds") < HEALTHY_RPO_SECONDS, timeout=90)
    until("status names no problem", lambda: not daemon.unreachable_services())


def test_stays_low_on_an_idle_source(scenario: Scenario) -> None:
    scenario.create_tables("t")
    scenario.start_and_catch_up()
    samples = []
    for _ in range(40):
        time.sleep(0.25)
        samples.append(scenario.daemon.metric("rpo_seconds"))
    assert max(samples) < HEALTHY_RPO_SECONDS


@pytest.mark.parametrize(("service", "shown_as"), [("kafka", "kafka primary"), ("target-hms", "metastore dr")])
def test_grows_while_a_commit_waits_for(scenario: Scenario, writer: Writer, service: str, shown_as: str) -> None:
    (table,) = scenario.create_tables("t")
    scenario.start_and_catch_up()
    with outage(scenario.lab, service):
        writer.commit_row(1, table)
        assert_rpo_grows_with_the_clock(scenario.daemon, time.monotonic())
        assert scenario.daemon.metric("lag_events") > 0
        assert_names(scenario.daemon, shown_as)
    assert_recovers(scenario.daemon)
    scenario.assert_converges({table: [1]})


def test_grows_while_a_commit_waits_for_a_separate_relay(scenario: Scenario, writer: Writer) -> None:
    (table,) = scenario.create_tables("t")
    scenario.config.relay = False
    scenario.relay.launch()
    scenario.start_and_catch_up()
    writer.commit_row(1, table)
    scenario.daemon.catch_up()

    scenario.relay.stop()
    writer.commit_row(2, table)
    assert_rpo_grows_with_the_clock(scenario.daemon, time.monotonic())
    assert_names(scenario.daemon, "relay primary")
    assert scenario.target.ids(table) == [1]

    scenario.relay.launch()
    assert_recovers(scenario.daemon)
    scenario.assert_converges({table: [1, 2]})


def test_grows_while_the_source_metastore_is_down(scenario: Scenario) -> None:
    """Nothing is waiting, but the daemon cannot know that."""
    (table,) = scenario.create_tables("t")
    scenario.start_and_catch_up()
    with outage(scenario.lab, "source-hms"):
        assert_rpo_grows_with_the_clock(scenario.daemon, time.monotonic())
        assert_names(scenario.daemon, "metastore primary")
    assert_recovers(scenario.daemon)
    scenario.source.sql(f"insert into {table} values (1, 'a')")
    scenario.assert_converges({table: [1]})
