//! What the commands and the HTTP port show.

use std::collections::BTreeSet;

use hivereplay::status::PolicyState;

use crate::harness::{Rig, hivereplay, insert, text};

#[test]
fn the_demo_shows_an_outage_and_ends_with_equal_tables() {
    let done = hivereplay().args(["demo", "--duration", "4s"]).output().unwrap();
    let shown = text(&done.stdout);
    assert!(done.status.success(), "{shown}{}", text(&done.stderr));
    for part in [
        "simulation",
        "/metrics",
        "RPO",
        "waiting for metastore dr",
        "is back",
        "sales.payments: the target has the same",
    ] {
        assert!(shown.contains(part), "no `{part}` in {shown}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn status_and_metrics_tell_of_the_last_write() {
    let rig = Rig::running().await;
    insert(rig.source(), &["a", "b"], "second").await;
    rig.catch_up();

    let write = rig.policy().last_write.unwrap();
    assert_eq!((write.transaction_id, write.tables), (2, vec!["sales.a".to_owned(), "sales.b".to_owned()]));
    assert_eq!((write.target_committed_at - write.source_committed_at).as_seconds_f64(), write.latency_seconds);
    let shown = text(&rig.run(&["status", "sales"]).stdout);
    for part in ["replicating", "RPO", "transaction 2 on sales.a, sales.b", "on the source", "on the target", "latency"]
    {
        assert!(shown.contains(part), "no `{part}` in {shown}");
    }

    let (_, metrics) = rig.get("/metrics");
    for sample in [
        "transactions_applied_total{policy=\"sales\"} 1\n",
        "copied_bytes_total{policy=\"sales\"} 26\n",
        "commit_latency_seconds_count{policy=\"sales\"} 1\n",
    ] {
        assert!(metrics.contains(sample), "no `{sample}` in {metrics}");
    }
    let exported: BTreeSet<_> =
        metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    let documented: BTreeSet<_> =
        include_str!("../../docs/reference.md").split('`').filter(|word| word.starts_with("hivereplay_")).collect();
    assert_eq!(exported, documented);
    assert!(
        rig.log().lines().all(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["level"] == "INFO"),
        "{}",
        rig.log()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unreachable_service_is_named_and_the_rpo_is_unknown_until_it_is_back() {
    let mut rig = Rig::new().await;
    rig.sandbox.target.server.set_down(true);
    rig.start();
    rig.until("the target is named", |rig| {
        rig.status().problems.iter().any(|problem| problem.service == "metastore dr")
    });
    assert_eq!((rig.policy().state, rig.policy().rpo_seconds), (PolicyState::Waiting, None));
    assert!(rig.get("/metrics").1.contains("hivereplay_rpo_seconds{policy=\"sales\"} +Inf\n"));
    assert_eq!((rig.get("/healthz").0, rig.get("/readyz").0), (200, 503));
    assert_eq!(rig.run(&["wait", "sales", "--timeout", "200ms"]).status.code(), Some(1));

    rig.sandbox.target.server.set_down(false);
    rig.catch_up();
    assert_eq!(rig.get("/readyz").0, 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_that_the_source_lacks_is_named() {
    let mut rig = Rig::empty().await;
    rig.start();
    rig.until("it is named", |rig| rig.policy().reason.is_some_and(|reason| reason.contains("no database sales")));
}

#[tokio::test(flavor = "multi_thread")]
async fn log_gives_the_same_with_and_without_the_daemon() {
    let mut rig = Rig::running().await;
    insert(rig.source(), &["a"], "second").await;
    insert(rig.source(), &["b"], "third").await;
    rig.catch_up();
    let searches: [&[&str]; 4] =
        [&["--table", "Sales.B"], &["--txn", "2"], &["--type", "commit_txn", "-n", "1"], &["--from", "1", "-n", "2"]];
    let found = |rig: &Rig| {
        searches.map(|search| {
            let events: Vec<serde_json::Value> =
                serde_json::from_slice(&rig.run(&[&["log", "--json"], search].concat()).stdout).unwrap();
            events.iter().map(|event| event["event_id"].as_i64().unwrap()).collect::<Vec<_>>()
        })
    };
    let expected = [vec![15, 16, 17], vec![10, 11, 13], vec![17], vec![10, 11]];
    assert_eq!(found(&rig), expected);
    rig.stop();
    assert_eq!(found(&rig), expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn misuse_has_its_own_exit_status_and_says_what_to_do() {
    let mut rig = Rig::running().await;
    let refused = |rig: &Rig, arguments: &[&str], code, advice| {
        let done = rig.run(arguments);
        assert!(done.status.code() == Some(code) && text(&done.stderr).contains(advice), "{arguments:?}: {done:?}");
    };
    refused(&rig, &["run"], 1, "another hivereplay is using it");
    refused(&rig, &["wait", "sale"], 2, "use one of: sales");
    refused(&rig, &["wait", "sales", "--timeout", "soon"], 2, "write it as");
    refused(&rig, &["log", "--source", "dr"], 2, "one of: primary");
    rig.stop();
    refused(&rig, &["status"], 1, "start it with `hivereplay run`");
}
