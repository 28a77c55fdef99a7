//! Events recorded from Hive, and what becomes of damaged ones.

use hivereplay_events::message::{GZIP_FORMAT, MAX_MESSAGE_BYTES, compress};
use hivereplay_events::objects::{Parameters, Stored, Table};
use hivereplay_events::record::{self, Assembler, MAX_PART_BYTES, Record};
use hivereplay_events::thrift::binary::{self, Message, MessageKind, MessageReader};
use hivereplay_events::thrift::{Kind, Struct, Value, json};
use hivereplay_events::{Change, Event, Notification, TableName, TxnId};

fn event_of(line: &str) -> Event {
    let Ok(Record::Event(event)) = Record::decode(line.as_bytes()) else { panic!("not an event: {line}") };
    event
}

fn events() -> Vec<Event> {
    include_str!("../samples/hive-4.2.jsonl").lines().map(event_of).collect()
}

fn changes() -> Vec<Change> {
    events().iter().map(|event| Change::decode(&event.notification).unwrap()).collect()
}

fn tables() -> Vec<Table> {
    let image = |change| match change {
        Change::CreateTable(table) | Change::AlterTable { after: table, .. } => Some(table),
        _ => None,
    };
    changes().into_iter().filter_map(image).collect()
}

fn with_message(message: String, format: &str) -> Notification {
    let commit = events().into_iter().find(|event| event.notification.is_commit()).unwrap();
    Notification { message, message_format: Some(format.into()), ..commit.notification }
}

#[test]
fn text_partition_names_and_truncates_come_through() {
    let changes = changes();
    let Change::CreateDatabase(database) = &changes[0] else { panic!("{:?}", changes[0]) };
    assert_eq!((database.0.text(2), database.parameter("team")), (Some("naïve \"quotes\""), Some("sales")));
    let truncated = changes.iter().find_map(|change| match change {
        Change::AlterPartitions { table, partitions, truncate: true, write_id } => {
            Some((table, &partitions[0], write_id))
        }
        _ => None,
    });
    let (table, partition, write_id) = truncated.unwrap();
    assert_eq!((table.name_of(partition).as_str(), write_id.0), ("page=a b%2Fc%3A%25", 2));
    assert!(partition.location().unwrap().ends_with("/visits/page=a b%2Fc%3A%25"));
}

#[test]
fn only_drops_and_renames_vacate_paths() {
    let vacating = events().into_iter().zip(changes()).filter_map(|(event, change)| Some((change.vacates()?, event)));
    let (tables, events): (Vec<TableName>, Vec<Event>) = vacating.unzip();
    assert_eq!(tables, ["visits", "visits", "orders", "old_orders"].map(|table| TableName::new("shop", table)));
    assert!(events.iter().all(|event| Change::may_vacate(&event.notification.event_type)));
}

#[test]
fn binary_statistics_are_taken_out_of_base64() {
    let of_orders = changes().into_iter().filter_map(|change| match change {
        Change::ColumnStatistics { table, statistics, accuracy, .. } if table.table == "orders" => {
            Some((statistics, accuracy))
        }
        _ => None,
    });
    let (statistics, accuracy) = of_orders.into_iter().next().unwrap();
    let price = statistics.0.children(2).find(|column| column.text(1) == Some("price")).unwrap();
    let decimals = price.child(3).unwrap().child(6).unwrap();
    assert_eq!(decimals.child(1).unwrap().bytes(1), (-30025_i16).to_be_bytes());
    assert!(decimals.bytes(5).starts_with(b"HLL"));
    assert!(accuracy.row_count && accuracy.columns.contains("price"));
}

#[test]
fn a_map_with_lists_as_keys_is_read() {
    let text =
        r#"{"3":{"map":["lst","str",1,{["str",1,"a"]:"there"}]},"4":{"dbl":"NaN"},"5":{"map":["i32","tf",1,{"7":1}]}}"#;
    let fields = json::decode(text).unwrap();
    assert_eq!(fields.get(3), Some(&Value::Map(Kind::List, Kind::Bytes, vec![(Value::texts(["a"]), "there".into())])));
    assert_eq!(json::encode(&fields), text);
    assert!(tables().iter().any(|table| table.is_list_bucketed() && json::encode(&table.0).contains("elsewhere")));
}

#[test]
fn a_message_is_read_however_its_bytes_arrive() {
    let body = Struct::new().with(0, Value::structs(tables()));
    assert_eq!(json::decode(&json::encode(&body)).as_ref(), Ok(&body));
    let message = Message { kind: MessageKind::Reply, method: "get_tables".into(), sequence: 7, body };
    let bytes = message.encode();
    for size in [1, 3, 1000, bytes.len()] {
        let mut reader = MessageReader::default();
        let mut outcomes: Vec<_> = bytes.chunks(size).map(|piece| reader.feed(piece).unwrap()).collect();
        assert_eq!(outcomes.pop().unwrap().as_ref(), Some(&message));
        assert!(outcomes.iter().all(Option::is_none));
    }
}

#[test]
fn a_cut_input_is_an_error_and_a_mutated_one_never_a_panic() {
    let table = tables().remove(0);
    let (bytes, text) = (binary::encode_struct(&table.0), json::encode(&table.0));
    assert!((0..bytes.len()).all(|length| binary::decode_struct(&bytes[..length]).is_err()));
    assert!((0..text.len()).all(|length| json::decode(&text[..length]).is_err()));
    let mut rng = fastrand::Rng::with_seed(1);
    let mut mutated = |original: &[u8]| {
        let mut copy = original.to_vec();
        (0..3).for_each(|_| copy[rng.usize(..original.len())] = rng.u8(..));
        copy
    };
    let refused = (0..5000).map(|_| {
        let from_json = json::decode(&String::from_utf8_lossy(&mutated(text.as_bytes())));
        usize::from(binary::decode_struct(&mutated(&bytes)).is_err()) + usize::from(from_json.is_err())
    });
    assert!(refused.sum::<usize>() > 1000);
}

#[test]
fn input_past_a_limit_is_refused() {
    let reason = |outcome: Result<Struct, hivereplay_events::DecodeError>| outcome.unwrap_err().to_string();
    assert!(reason(binary::decode_struct(&[12, 0, 1].repeat(100_000))).contains("deeper than 64"));
    assert!(reason(json::decode(&r#"{"1":{"rec":"#.repeat(100_000))).contains("deeper than 64"));
    assert!(reason(binary::decode_struct(&[11, 0, 1, 0x7F, 0xFF, 0xFF, 0xFF])).contains("larger than"));
    let bomb = with_message(compress(&" ".repeat(MAX_MESSAGE_BYTES + 1)), GZIP_FORMAT);
    assert!(Change::decode(&bomb).unwrap_err().to_string().contains("unpacks to more than 256 MiB"));
}

#[test]
fn a_message_may_be_plain_and_hold_raw_control_characters() {
    let json = "{\"txnid\":5,\"server\":\"a\u{1}\nb\",\"unknown\":null}";
    let (plain, packed) = (with_message(json.into(), "json-0.2"), with_message(compress(json), GZIP_FORMAT));
    assert_eq!(Change::decode(&plain), Ok(Change::Commit(TxnId(5))));
    assert!(plain.is_same_event(&packed) && !plain.is_same_event(&with_message("{\"txnid\":6}".into(), "json-0.2")));
}

#[test]
fn the_parts_of_two_relays_make_the_same_event() {
    let parts_of = |not_before| {
        let notification = with_message("é\"".repeat(MAX_PART_BYTES), "json-0.2");
        let event = Event { notification, writes: None, not_before: Some(not_before) };
        let records = record::encode_event(&event);
        assert!(records.len() > 2 && records.iter().all(|record| record.len() < 1_000_000));
        (event, records)
    };
    let ((first, ours), (_, theirs)) = (parts_of(1), parts_of(2));
    let mut assembler = Assembler::default();
    let mut interleaved = ours.iter().zip(&theirs).flat_map(|(ours, theirs)| [ours, theirs]).zip(10..);
    let whole = interleaved.find_map(|(record, offset)| {
        let Ok(Record::Part(part)) = Record::decode(record.as_bytes()) else { panic!("not a part") };
        assembler.add(offset, part).unwrap()
    });
    assert!(whole == Some(first));
    assert_eq!(assembler.first_unfinished_offset(), Some(11));
}

#[test]
fn the_documented_records_decode() {
    let examples = include_str!("../../docs/record-format.md").split("```json\n").skip(1);
    let records: Vec<_> =
        examples.map(|example| Record::decode(example.lines().next().unwrap().as_bytes()).unwrap()).collect();
    let [Record::Event(bare), Record::Event(whole), Record::Heartbeat(_), Record::Part(_)] = &records[..] else {
        panic!("{records:?}")
    };
    assert_eq!((Change::decode(&bare.notification), &bare.writes), (Ok(Change::Commit(TxnId(412))), &None));
    assert_eq!((whole.earliest_time(), whole.writes.as_ref().unwrap()[0].file_uris().count()), (1798890116377, 1));
}
