"""After `kill -9` at any boundary, a restart loses, repeats and hides nothing."""

import signal

import pytest

from harness.history import History
from harness.scenario import Scenario
from harness.waiting import until
from hivelab.writer import Writer

FAILPOINTS = [
    "before-append",
    "after-append",
    "before-open",
    "after-open",
    "before-allocate",
    "after-allocate",
    "mid-copy",
    "after-copy",
    "before-commit",
    "after-commit",
    "before-checkpoint",
    "after-checkpoint",
]


@pytest.fixture
def history(scenario: Scenario, writer: Writer) -> History:
    """A bootstrapped policy whose daemon is stopped, with a backlog."""
    left, right = scenario.create_tables("a", "b")
    history = History(writer, left, right)
    scenario.bootstrap_and_stop()
    history.write_round()
    history.write_round()
    return history


def assert_recovers(scenario: Scenario, history: History) -> None:
    assert scenario.daemon.exit_status() == -signal.SIGKILL
    history.commits_in(history.read(scenario.target))  # what a failover at this moment would find

    scenario.daemon.start()
    history.write_round()
    scenario.assert_converges(history.committed_ids())
    source, target = scenario.source.metastore, scenario.target.metastore
    assert target.next_write_ids(scenario.database) == source.next_write_ids(scenario.database)


@pytest.mark.parametrize("failpoint", FAILPOINTS)
def test_at_the_first_pass(scenario: Scenario, history: History, failpoint: str) -> None:
    scenario.daemon.launch(failpoint)
    assert_recovers(scenario, history)


@pytest.mark.parametrize("failpoint", ["after-allocate:5", "mid-copy:5", "after-commit:3", "before-checkpoint:3"])
def test_with_some_work_already_done(scenario: Scenario, history: History, failpoint: str) -> None:
    def has_died_after_more_work() -> bool:
        history.write_round()  # one batch may take the whole backlog
        return not scenario.daemon.is_running()

    scenario.daemon.launch(failpoint)
    until("the failpoint is reached", has_died_after_more_work)
    assert_recovers(scenario, history)
