//! Whatever Kafka carries, the log ends up with the source's events.

use hivereplay_events::objects::Parameters;
use hivereplay_events::record::{self, Heartbeat, MAX_PART_BYTES};
use hivereplay_events::{Event, EventId, WriteId, WriteInfo};

use crate::harness::{Rig, insert, table, text};

/// A rig without a relay, and the id up to which it has everything.
async fn without_relay() -> (Rig, EventId) {
    let mut rig = Rig::new().await;
    rig.edit_config("relay = true", "relay = false");
    rig.start();
    rig.catch_up();
    let newest = rig.source().metastore.newest_event_id().await.unwrap();
    (rig, newest)
}

async fn events_after(rig: &Rig, after: EventId) -> Vec<Event> {
    rig.source().metastore.events_after(after, 100).await.unwrap().events.into_iter().map(Event::bare).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn repeats_are_dropped_and_holes_are_filled() {
    let (rig, start) = without_relay().await;
    for row in ["one", "two"] {
        insert(rig.source(), &["a"], row).await;
    }
    let records: Vec<String> = events_after(&rig, start).await.iter().map(record::encode_whole).collect();
    rig.publish(&[0, 0, 2, 7, 3, 7].map(|index| records[index].clone())).await;
    rig.catch_up();
    assert_eq!((rig.rows("a").await, rig.status().sources[0].rejected_records), (vec!["one".into(), "two".into()], 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn records_that_are_not_the_sources_are_kept_and_change_nothing() {
    let (rig, start) = without_relay().await;
    insert(rig.source(), &["a"], "row").await;
    let mut events = events_after(&rig, start).await;
    events[0].notification.event_id = EventId(1_000_000);
    events[1].notification.message = "H4sIbroken".into();
    rig.publish(&[record::encode_whole(&events[0]), record::encode_whole(&events[1]), "\u{1b}[2J".into()]).await;
    rig.catch_up();
    assert_eq!(rig.rows("a").await, ["row"]);
    rig.until("all are counted", |rig| rig.status().sources[0].rejected_records == 3);
    let shown = text(&rig.run(&["log", "--rejected"]).stdout);
    assert!(
        shown.contains("not the source's") && shown.contains("H4sIbroken") && shown.contains("\\u{1b}[2J"),
        "{shown}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_cannot_make_the_daemon_copy_from_outside_the_table() {
    let (rig, start) = without_relay().await;
    insert(rig.source(), &["a"], "row").await;
    std::fs::write(rig.sandbox.path("secret"), "secret\n").unwrap();
    let mut events = events_after(&rig, start).await;
    let files = vec![format!("{}/delta_0000001_0000001_0000/../../../../secret", rig.source().folder(&table("a")))];
    events[3].writes =
        Some(vec![WriteInfo { write_id: WriteId(1), database: "sales".into(), table: "a".into(), files }]);
    rig.publish(&events.iter().map(record::encode_whole).collect::<Vec<_>>()).await;
    rig.catch_up();
    assert_eq!(rig.rows("a").await, ["row"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_event_too_large_for_one_record_arrives_in_parts() {
    let rig = Rig::running().await;
    let (name, metastore) = (table("a"), &rig.source().metastore);
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(3 * MAX_PART_BYTES).collect();
    let mut image = metastore.table(&name).await.unwrap().unwrap();
    image.set_parameter("comment", &noise);
    metastore.alter_table(&name, image, WriteId(0)).await.unwrap();
    rig.catch_up();
    assert!(rig.target().metastore.table(&name).await.unwrap().unwrap().parameter("comment") == Some(&noise));
    assert!(!rig.log().contains("that Kafka lacks"), "{}", rig.log());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relay_that_starts_again_does_not_splice_a_restored_history_onto_the_topic() {
    let mut rig = Rig::new().await;
    let newest = rig.source().metastore.newest_event_id().await.unwrap();
    let of_another_history = rig.source().metastore.event(newest).await.unwrap().unwrap().fingerprint() ^ 1;
    let heartbeat =
        Heartbeat { published_through: newest, newest_event_id: newest, fingerprint: Some(of_another_history) };
    rig.publish(&[record::encode_heartbeat(heartbeat)]).await;
    rig.start();
    rig.until("the relay refuses", |rig| {
        rig.status().problems.iter().any(|problem| problem.error.contains("restore from backup"))
    });
}
