//! The planner on events recorded from Hive. The simulation covers how steps fare under faults.

use hivereplay_events::objects::Stored;
use hivereplay_events::record::Record;
use hivereplay_events::{Event, EventId};

use super::*;
use crate::config::Config;
use crate::storage::Location;

fn location(text: &str) -> Location {
    Location::parse(text).unwrap()
}

fn scope(policy: &str) -> Scope {
    let text = format!(
        r#"clusters.a = {{ metastore = ["thrift://a:1"], events = {{ brokers = ["k:1"], topic = "t" }} }}
           clusters.b.metastore = ["thrift://b:1"]
           policies = [{{ name = "p", source = "a", target = "b", {policy} }}]"#
    );
    let policy = Config::parse(&text, "test").unwrap().policies.remove(0);
    let warehouse = |authority: &str| Warehouse {
        catalog: "hive".into(),
        managed_root: location(&format!("hdfs://{authority}/warehouse/managed")),
        external_root: Some(location(&format!("hdfs://{authority}/warehouse/external"))),
    };
    Scope {
        databases: policy.databases,
        locations: policy.locations,
        source: warehouse("127.0.0.1:19012"),
        target: warehouse("dr"),
    }
}

/// The recorded events, through the `count`th of this type.
fn events_through(event_type: &str, count: usize) -> Vec<Event> {
    let lines = include_str!("../../events/samples/hive-4.2.jsonl").lines();
    let mut events: Vec<Event> = lines
        .filter_map(
            |line| if let Ok(Record::Event(event)) = Record::decode(line.as_bytes()) { Some(event) } else { None },
        )
        .collect();
    let mut matches = events.iter().enumerate().filter(|(_, event)| event.notification.event_type == event_type);
    events.truncate(matches.nth(count - 1).unwrap().0 + 1);
    events
}

fn planner_for(events: &[Event], policy: &str) -> Planner {
    let position = Position { cursor: events[0].id().previous(), ..Position::default() };
    Planner::new(scope(policy), State { position, ..State::default() })
}

const SHOP: &str = r#"databases = [{ name = "shop", target_name = "dr_shop" }]"#;

fn outline(batch: &Batch) -> Vec<String> {
    let describe = |step: &Step| match step {
        Step::Database(database) => format!("database {}", database.name()),
        Step::Open(txns) => format!("open {}", txns.len()),
        Step::Abort(_) => "abort".into(),
        Step::Commit(commit) => {
            commit.writes.iter().map(|write| format!("commit {} {}", write.route.target.table, write.id)).collect()
        }
        Step::Table(route, step) => {
            let detail = match step {
                TableStep::Allocate(allocation) => format!(" x{}", allocation.ids.len()),
                TableStep::Alter(table, _) | TableStep::Create(table) if table.accuracy().row_count => " exact".into(),
                _ => String::new(),
            };
            let kind = format!("{step:?}").split('(').next().unwrap().to_lowercase();
            format!("{kind} {}{detail}", route.target.table)
        }
    };
    batch.steps.iter().map(describe).collect()
}

fn holds(planner: &Planner) -> Vec<String> {
    planner.state.holds().map(|(table, hold)| format!("{table}: {}", hold.reason.split(',').next().unwrap())).collect()
}

#[test]
fn a_backlog_shares_its_calls_opens_no_read_and_vouches_last() {
    let events = events_through("COMMIT_TXN", 4);
    let batch = planner_for(&events, SHOP).plan(&events);
    let expected = [
        "open 2",
        "database dr_shop",
        "claim orders",
        "create orders",
        "allocate orders x2",
        "alter orders",
        "commit orders 1",
        "commit orders 2",
        "alter orders exact",
        "columnstatistics orders",
    ];
    assert_eq!(outline(&batch), expected);
}

#[test]
fn no_step_names_the_source_or_its_replication_settings() {
    let events = events_through("DROP_TABLE", 1);
    let batch = planner_for(&events, SHOP).plan(&events);
    let images = batch.steps.iter().filter_map(|step| match step {
        Step::Database(database) => Some(crate::log::codec::encode(database)),
        Step::Table(_, step) => Some(crate::log::codec::encode(step)),
        _ => None,
    });
    let sent = String::from_utf8_lossy(&images.collect::<Vec<_>>().concat()).into_owned();
    assert!(sent.contains("hdfs://dr/warehouse/managed/dr_shop.db/visits/page=a b%2Fc%3A%25") && sent.contains("team"));
    assert!(!sent.contains("127.0.0.1") && !sent.contains("repl.source.for"));
}

#[test]
fn create_as_select_is_claimed_before_its_write_id_is_allocated() {
    let events = events_through("COMMIT_COMPACTION_EVENT", 1);
    let mut planner = planner_for(&events, SHOP);
    let of_copy: Vec<_> =
        outline(&planner.plan(&events)).into_iter().filter(|step| step.contains(" copy")).take(4).collect();
    assert_eq!(of_copy, ["claim copy", "create copy", "allocate copy x1", "alter copy"]);
    assert_eq!(holds(&planner), [""; 0]);
}

#[test]
fn every_other_event_holds_its_table_and_names_itself() {
    let events = events_through("ALTER_PARTITION", 1);
    let id_of = |event_type| events.iter().find(|event| event.notification.event_type == event_type).unwrap().id();
    let mut planner = planner_for(&events, SHOP);
    planner.plan(&events);
    let expected = [
        format!("shop.copy: event {} is of type ADD_PRIMARYKEY", id_of("ADD_PRIMARYKEY")),
        "shop.skewed: it is an external or other non-ACID table".to_owned(),
        format!("shop.visits: event {} renames a partition", id_of("ALTER_PARTITION")),
    ];
    assert_eq!(holds(&planner), expected);
}

#[test]
fn an_unreadable_commit_holds_every_table() {
    let mut events = events_through("COMMIT_TXN", 2);
    events.last_mut().unwrap().notification.message = "damaged".into();
    let mut planner = planner_for(&events, SHOP);
    assert!(!outline(&planner.plan(&events)).iter().any(|step| step.starts_with("commit")));
    let held: Vec<_> = planner.state.holds().map(|(table, hold)| (table.table.as_str(), hold.since)).collect();
    assert_eq!(held, [("(database)", planner.cursor()), ("orders", planner.cursor())]);
}

#[test]
fn a_count_that_builds_on_an_aborted_write_is_not_vouched_for() {
    let mut events = events_through("COMMIT_TXN", 3);
    events.iter_mut().filter(|event| event.notification.is_commit()).nth(1).unwrap().notification.event_type =
        "ABORT_TXN".into();
    let steps = outline(&planner_for(&events, SHOP).plan(&events));
    assert_eq!(steps[5..], ["alter orders", "abort", "commit orders 2"]);
}

#[test]
fn bounds_from_before_an_empty_overwrite_are_not_vouched_for() {
    let events = events_through("DROP_TABLE", 1);
    let mut planner = planner_for(&events, SHOP);
    let steps: Vec<_> = events.chunks(1).flat_map(|event| outline(&planner.plan(event))).collect();
    let of_copy = steps.iter().filter(|step| step.starts_with("commit copy") || *step == "columnstatistics copy");
    assert_eq!(
        of_copy.collect::<Vec<_>>(),
        ["commit copy 1", "columnstatistics copy", "commit copy 2", "commit copy 3"]
    );
}

#[test]
fn a_table_that_is_renamed_before_its_first_copy_is_still_missing_from_the_start() {
    let events = events_through("DROP_TABLE", 1);
    let is_rename = |event: &&Event| event.notification.table_name.as_deref() == Some("old_orders");
    let rename = std::slice::from_ref(events.iter().find(is_rename).unwrap());
    let mut planner = planner_for(rename, SHOP);
    planner.select(&[], &[TableName::new("shop", "orders")]);
    planner.plan(rename);
    let held: Vec<_> = planner.state.holds().map(|(table, hold)| (table.table.as_str(), hold.since)).collect();
    assert_eq!(held, [("old_orders", Hold::ALWAYS)]);
}

#[test]
fn a_write_log_that_lacks_an_altered_partition_is_not_trusted() {
    let mut events = events_through("COMMIT_TXN", 6);
    let files_of_last_commit = |events: &[Event]| {
        let mut steps = planner_for(events, SHOP).plan(events).steps.into_iter().rev();
        steps
            .find_map(|step| if let Step::Commit(commit) = step { Some(commit.writes[0].files.clone()) } else { None })
            .unwrap()
    };
    assert_eq!(files_of_last_commit(&events).unwrap().len(), 1);
    let file = &mut events.last_mut().unwrap().writes.as_mut().unwrap()[0].files[0];
    *file = file.replace("page=a", "page=other");
    assert_eq!(files_of_last_commit(&events), None);
}

#[test]
fn a_count_that_builds_on_an_outdated_analyze_is_not_vouched_for() {
    let mut events = events_through("COMMIT_TXN", 3);
    let alters: Vec<_> =
        (0..events.len()).filter(|index| events[*index].notification.event_type == "ALTER_TABLE").collect();
    // The first write's count arrives once more, after the second write has begun.
    events.insert(alters[2], events[alters[1]].clone());
    let first = events[0].id().0;
    events.iter_mut().zip(first..).for_each(|(event, id)| event.notification.event_id = EventId(id));
    let mut planner = planner_for(&events, SHOP);
    assert_eq!(outline(&planner.plan(&events)).last().unwrap(), "commit orders 2");
    assert!(planner.state.tables[&TableName::new("shop", "orders")].miscounted.contains(""));
}

#[test]
fn other_databases_and_catalogs_give_no_steps() {
    let mut events = events_through("COMMIT_TXN", 1);
    assert_eq!(outline(&planner_for(&events, r#"databases = [{ name = "other" }]"#).plan(&events)), [""; 0]);
    events.iter_mut().for_each(|event| event.notification.cat_name = Some("spark".into()));
    let mut planner = planner_for(&events, SHOP);
    assert!(planner.plan(&events).steps.is_empty() && planner.cursor() > EventId(0));
}

#[test]
fn the_longest_prefix_maps_and_nothing_maps_onto_the_source() {
    let scope = scope(
        r#"databases = [{ name = "shop" }], locations = { "hdfs://a/data" = "file:///mnt", "hdfs://a/data/hot/" = "hdfs://dr/hot",
           "hdfs://a/loop" = "hdfs://127.0.0.1:19012/warehouse", "hdfs://a/cloud" = "s3a://bucket/x" }"#,
    );
    let to = |from| scope.destination(&TableName::new("shop", "t"), &location(from)).map(|(_, to)| to.to_string());
    assert_eq!(to("hdfs://a/data/hotter/t"), Ok("file:/mnt/hotter/t".into()));
    assert_eq!(to("hdfs://a//data/hot/t/"), Ok("hdfs://dr/hot/t".into()));
    assert_eq!(
        to("hdfs://127.0.0.1:19012/warehouse/external/shop.db/t"),
        Ok("hdfs://dr/warehouse/managed/shop.db/t".into())
    );
    assert!(to("hdfs://a/elsewhere/t").unwrap_err().contains("`locations`"));
    assert!(to("hdfs://a/loop/managed/t").unwrap_err().contains("overlaps the source's"));
    assert!(to("hdfs://a/cloud/t").unwrap_err().contains("neither HDFS"));
}
