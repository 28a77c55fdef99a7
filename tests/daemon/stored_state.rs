//! What a release stored must open, whole, in every later one. `states/format-N` is never changed once it is released.
//!
//! `format-1` is from a daemon on the lab that was killed after the first commit of a backlog: most statements of
//! `events/samples/hive-4.2.sql`, in a database `kept`, with one more transaction left open and one garbled record.

use std::process::Command;
use std::sync::Arc;

use hivereplay::config::LogConfig;
use hivereplay::ingest::Rejects;
use hivereplay::journal::Journal;
use hivereplay::log::{EventLog, SegmentedLog, SledStore, StateDir};
use hivereplay::plan::{HoldKind, Step, TableStep};
use hivereplay_events::Change;
use hivereplay_events::objects::Stored;

#[tokio::test]
async fn format_1_opens_whole() {
    let folder = tempfile::tempdir().unwrap();
    let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/daemon/states/format-1");
    assert!(Command::new("cp").arg("-r").arg(stored).arg(folder.path()).status().unwrap().success());
    let directory = Arc::new(StateDir::open(&folder.path().join("format-1")).unwrap());

    let log = SegmentedLog::open(&directory, "primary", LogConfig::default()).unwrap();
    let span = log.span().borrow().unwrap();
    let events = log.read(span.start, 1000).await.unwrap();
    assert_eq!(events.last().unwrap().id(), span.head);
    assert!(events.iter().all(|event| Change::decode(&event.notification).is_ok()));
    let files = events.iter().flat_map(|event| event.writes.iter().flatten()).flat_map(|write| write.file_uris());
    assert!(
        files.into_iter().any(|file| file.contains("/kept.db/visits/page=a b%2Fc%3A%25/delta_0000001_0000001_0000/"))
    );

    let rejects = Rejects::open("primary", Arc::new(SledStore::of_source(&directory, "primary"))).await.unwrap();
    assert_eq!(rejects.list().await.unwrap()[0].payload, b"garbled");

    let saved = Journal::new("kept", Arc::new(SledStore::of_policy(&directory, "kept"))).load().await.unwrap().unwrap();
    assert_eq!((saved.identity.target.as_str(), saved.identity.epoch), ("dr", 1));
    assert!(saved.progress.replicated_through.is_some());
    let holds: Vec<_> = saved.state.holds().map(|(table, hold)| (table.table.as_str(), hold.kind)).collect();
    assert_eq!(holds, [("skewed", HoldKind::Unsupported)]);
    let open_writes = saved.state.txns.values().flat_map(|txn| &txn.writes);
    assert_eq!(
        open_writes.map(|(table, write)| (table.table.as_str(), write.id.0)).collect::<Vec<_>>(),
        [("orders", 3)]
    );

    let batch = saved.unfinished.unwrap();
    let Step::Commit(first) = &batch.steps[0] else { panic!("{:?}", batch.steps[0]) };
    assert!(batch.placed.contains(&first.txn) && first.writes[0].route.to.path().ends_with("/kept.db/orders"));
    let created = batch.steps.iter().filter_map(|step| match step {
        Step::Table(_, TableStep::Create(table)) => Some(table.location().unwrap().rsplit('/').next().unwrap()),
        _ => None,
    });
    assert_eq!(created.collect::<Vec<_>>(), ["visits", "copy"]);
}
