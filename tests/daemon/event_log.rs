//! The log's segments and retention, on sled.

use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use hivereplay::config::LogConfig;
use hivereplay::log::{EventLog, SegmentedLog, Span, StateDir};
use hivereplay_events::{Event, EventId, Notification};

const EVENTS: i64 = 600;

fn event(id: i64) -> Event {
    let mut rng = fastrand::Rng::with_seed(id as u64);
    Event::bare(Notification {
        event_id: EventId(id),
        event_time: id,
        event_type: "RELOAD".into(),
        cat_name: None,
        db_name: None,
        table_name: None,
        message_format: None,
        message: std::iter::repeat_with(|| rng.alphanumeric()).take(10_000).collect(),
    })
}

/// A log of several segments. sled lets go of its files a moment after it is dropped.
async fn open(folder: &tempfile::TempDir, max_size: ByteSize, retention: Duration) -> SegmentedLog {
    let directory = Arc::new(StateDir::open(folder.path()).unwrap());
    let attempts = (0..100).map(|_| {
        std::thread::sleep(Duration::from_millis(20));
        SegmentedLog::open(&directory, "primary", LogConfig { max_size, retention })
    });
    let log = attempts.flatten().next().unwrap();
    if log.span().borrow().is_none() {
        for after in (0..EVENTS).step_by(50) {
            log.append(EventId(after), &(after + 1..=after + 50).map(event).collect::<Vec<_>>(), after).await.unwrap();
        }
    }
    log
}

fn span(log: &SegmentedLog) -> Span {
    log.span().borrow().unwrap()
}

#[tokio::test]
async fn every_event_is_read_back_across_segments_and_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    drop(open(&folder, ByteSize::mib(4), Duration::MAX).await);
    let segments = folder.path().join("log/primary");
    assert!(std::fs::read_dir(&segments).unwrap().count() > 3);
    // As if a crash had come before a new segment's first append.
    std::fs::create_dir(segments.join(format!("{EVENTS:020}"))).unwrap();

    let log = open(&folder, ByteSize::mib(4), Duration::MAX).await;
    assert_eq!(span(&log), Span { start: EventId(0), head: EventId(EVENTS), offset: EVENTS - 50 });
    let mut read = Vec::new();
    while read.len() < EVENTS as usize {
        read.extend(log.read(EventId(read.len() as i64), 70).await.unwrap());
    }
    assert!(read == (1..=EVENTS).map(event).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_full_log_gives_up_only_what_is_applied() {
    let folder = tempfile::tempdir().unwrap();
    let log = open(&folder, ByteSize::mib(4), Duration::MAX).await;
    assert!(log.trim(EventId(0)).await.unwrap_err().message.contains("raise `log.max_size`"));
    assert_eq!(span(&log).start, EventId(0));

    log.trim(EventId(EVENTS)).await.unwrap();
    assert!((1..EVENTS - 100).contains(&span(&log).start.0), "it keeps what fits: {:?}", span(&log));
    assert!(log.read(EventId(0), 1).await.unwrap_err().message.contains("the log starts at"));
}

#[tokio::test]
async fn old_segments_go_once_they_are_applied() {
    let folder = tempfile::tempdir().unwrap();
    drop(open(&folder, ByteSize::mib(4), Duration::MAX).await);
    let log = open(&folder, ByteSize::gib(1), Duration::from_secs(3600)).await;
    log.trim(EventId(EVENTS)).await.unwrap();
    assert_eq!(span(&log).start, EventId(0));
    drop(log);

    let log = open(&folder, ByteSize::gib(1), Duration::ZERO).await;
    log.trim(EventId(333)).await.unwrap();
    assert!((1..=333).contains(&span(&log).start.0));
    assert_eq!(log.read(EventId(333), 1).await.unwrap(), [event(334)]);
}
