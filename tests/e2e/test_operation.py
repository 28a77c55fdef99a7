"""What an operator sees of a healthy daemon, and how it stops."""

import time

from harness.history import History
from harness.scenario import Scenario
from harness.waiting import until
from hivelab.writer import Writer


def test_status_and_metrics_show_the_last_write(scenario: Scenario, writer: Writer) -> None:
    (table,) = scenario.create_tables("t")
    scenario.start_and_catch_up()
    daemon = scenario.daemon
    began_at = time.time()
    transaction = writer.begin_with_row(1, table)
    writer.commit(transaction)
    daemon.catch_up()

    policy = daemon.policy()
    assert (policy["name"], policy["state"]) == (scenario.config.policy, "replicating")
    assert policy["last_write"] is not None
    assert (policy["last_write"]["transaction_id"], policy["last_write"]["tables"]) == (transaction, [table])
    # Hive's event times are whole seconds.
    earliest = began_at - 1
    assert 0 <= policy["last_write"]["latency_seconds"] <= time.time() - earliest
    for instant in ("last_write_source", "last_write_target", "replicated_through"):
        assert earliest <= daemon.metric(f"{instant}_timestamp_seconds") <= time.time(), instant
    for counter in ("events_applied_total", "transactions_applied_total", "copied_bytes_total"):
        assert daemon.metric(counter) > 0, counter
    assert daemon.metric("commit_latency_seconds_count") == 1
    assert daemon.metric("rpo_objective_seconds") == 300
    assert daemon.metric("held_tables") == daemon.metric("unprotected_tables") == 0
    daemon.get("/readyz")  # raises unless it answers 200


def test_sigterm_during_replay_exits_promptly_and_loses_nothing(scenario: Scenario, writer: Writer) -> None:
    left, right = scenario.create_tables("a", "b")
    history = History(writer, left, right)
    scenario.bootstrap_and_stop()
    for _ in range(5):
        history.write_round()
    still_open = writer.begin_with_row(0, left)

    scenario.daemon.start()
    until("replay has begun", scenario.open_target_transactions, interval=0)
    scenario.daemon.stop(timeout=5)

    writer.commit(still_open)
    scenario.daemon.start()
    expected = history.committed_ids()
    scenario.assert_converges({left: [0, *expected[left]], right: expected[right]})
