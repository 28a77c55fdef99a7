//! The behaviour that `docs/architecture.md` lists under "What the target does". Each case ends what it opens, since
//! an open transaction keeps Hive from forgetting any later abort.

use hivereplay::acid::FolderKind;
use hivereplay::embedded::writer::Statement;
use hivereplay::metastore::{Page, WriteNotice};
use hivereplay_events::objects::{ACCURATE, Accuracy, Parameters, Stored};
use hivereplay_events::thrift::Struct;
use hivereplay_events::{Change, EventId, TableName, TxnId, WriteId};

use crate::site::Site;

const NOTHING: [&str; 0] = [];

pub async fn rows_of_two_databases_appear_together_at_the_commit(site: Site) {
    let (left, right) = (site.create("t").await, TableName::new(&format!("{}_other", site.database), "t"));
    site.writer.create_database(&right.database).await.unwrap();
    site.writer.create_table(&right, false).await.unwrap();
    for table in [&left, &right] {
        site.allocate(7, table, 1).await;
        site.put_delta(table, 1, "new").await;
        assert_eq!(site.rows(table).await, NOTHING);
    }
    site.commit(7).await;
    assert_eq!([site.rows(&left).await, site.rows(&right).await], [["new"], ["new"]]);
}

pub async fn a_careless_retry_hides_newer_rows(site: Site) {
    let table = site.create("t").await;
    site.insert(&table, 1, "old").await;
    site.insert(&table, 2, "new").await;
    assert_eq!(site.rows(&table).await, ["new", "old"]);

    site.allocate(1, &table, 1).await;
    site.commit(1).await;
    assert_eq!(site.writer.metastore.highest_write_id(&table).await.unwrap(), WriteId(1));
    assert_eq!(site.rows(&table).await, ["old"]);
}

pub async fn files_of_an_aborted_transaction_appear_once_it_is_forgotten(site: Site) {
    let table = site.create("t").await;
    let aborted = site.allocate(1, &table, 1).await;
    site.put_delta(&table, 1, "aborted").await;
    assert_eq!(site.rows(&table).await, NOTHING);
    site.replay.abort(TxnId(1)).await.unwrap();
    site.await_forgotten(aborted).await;
    assert_eq!(site.rows(&table).await, ["aborted"]);
}

pub async fn stale_statistics_answer_count(site: Site) {
    let (name, metastore) = (site.create("t").await, &site.writer.metastore);
    site.insert(&name, 1, "one").await;
    let mut table = metastore.table(&name).await.unwrap().unwrap();
    table.set_parameter("numRows", "1");
    table.set_parameter(ACCURATE, Accuracy::ROW_COUNT_ONLY);
    metastore.alter_table(&name, table.clone(), WriteId(1)).await.unwrap();
    site.insert(&name, 2, "two").await;
    assert_eq!((site.rows(&name).await.len(), site.count(&name).await), (2, 1));

    table.retain_parameters(|key| key != ACCURATE);
    metastore.alter_table(&name, table, WriteId(2)).await.unwrap();
    assert_eq!(site.count(&name).await, 2);
}

pub async fn a_jump_makes_lower_write_ids_read_as_committed(site: Site) {
    let table = site.create("t").await;
    site.put_delta(&table, 4, "below").await;
    site.put_delta(&table, 5, "own").await;
    assert_eq!(site.rows(&table).await, NOTHING);
    site.allocate(1, &table, 5).await;
    assert_eq!(site.rows(&table).await, ["below"]);
    site.commit(1).await;
}

pub async fn a_second_allocation_returns_the_first_unless_it_reallocates(site: Site) {
    let table = site.create("t").await;
    let txn = site.allocate(9, &table, 1).await;
    for (reallocate, id) in [(false, 1), (true, 2)] {
        let dealt = site.replay.allocate(&table, &[(TxnId(9), WriteId(2))], reallocate).await.unwrap();
        assert_eq!(dealt, [(txn, WriteId(id))]);
    }
    site.commit(9).await;
}

pub async fn calls_for_an_unknown_transaction_succeed_and_do_nothing(site: Site) {
    let table = site.create("t").await;
    assert_eq!(site.replay.allocate(&table, &[(TxnId(9), WriteId(1))], false).await.unwrap(), []);
    site.commit(9).await;
    site.replay.abort(TxnId(9)).await.unwrap();
    assert_eq!(site.writer.metastore.highest_write_id(&table).await.unwrap(), WriteId(0));
}

pub async fn only_a_commit_that_names_a_file_reaches_the_initiator(site: Site) {
    let table = site.create("t").await;
    site.insert(&table, 1, "quiet").await;
    assert!(!site.initiator_knows(&table));

    site.allocate(2, &table, 2).await;
    let subfolder = "delta_0000002_0000002_0000".to_owned();
    let file = site.writer.folder(&table).join(&subfolder).join("000000_0");
    let notice =
        [WriteNotice { table: table.clone(), write_id: WriteId(2), partition: String::new(), subfolder, file }];
    site.replay.commit(TxnId(2), &notice).await.unwrap_err();
    site.put_delta(&table, 2, "noticed").await;
    assert_eq!(site.rows(&table).await, ["quiet"], "a missing file leaves the transaction open");
    site.replay.commit(TxnId(2), &notice).await.unwrap();
    assert!(site.initiator_knows(&table));
}

pub async fn a_foreign_suffix_hides_a_base(site: Site) {
    let table = site.create("t").await;
    site.writer.metastore.seed_write_ids(&table, WriteId(3)).await.unwrap();
    site.put(&table, "base_0000003_v9999999", "compacted").await;
    assert_eq!(site.rows(&table).await, NOTHING);
    let folder = site.writer.folder(&table);
    site.writer.storage.rename(&folder.join("base_0000003_v9999999"), &folder.join("base_0000003")).await.unwrap();
    assert_eq!(site.rows(&table).await, ["compacted"]);
}

pub async fn a_rename_moves_data_only_when_sent_the_old_location(site: Site) {
    for (txn, old, sends_new_location) in [(1, "a", true), (2, "b", false)] {
        let (old, new) = (site.create(old).await, TableName::new(&site.database, &format!("{old}_renamed")));
        site.allocate(txn, &old, 1).await;
        site.put_delta(&old, 1, "row").await;
        site.commit(txn).await;
        let mut table = site.writer.metastore.table(&old).await.unwrap().unwrap();
        table.readdress(&new);
        if sends_new_location {
            table.set_location(&site.writer.folder(&new).to_string());
        }
        site.writer.metastore.alter_table(&old, table, WriteId(1)).await.unwrap();
        let has_files = async |table| site.writer.storage.list(&site.writer.folder(table)).await.is_ok();
        assert_eq!([has_files(&old).await, has_files(&new).await], [sends_new_location, !sends_new_location]);
    }
    assert_eq!(site.rows(&TableName::new(&site.database, "b_renamed")).await, ["row"]);
}

pub async fn a_table_dropped_without_its_data_leaves_its_write_ids(site: Site) {
    for (name, delete_data, inherited) in [("kept", false, 4), ("deleted", true, 0)] {
        let table = site.create(name).await;
        site.insert(&table, 4, "row").await;
        site.writer.drop_table(&table, delete_data).await.unwrap();
        site.create(name).await;
        assert_eq!(site.writer.metastore.highest_write_id(&table).await.unwrap(), WriteId(inherited));
    }
}

pub async fn a_second_seed_does_nothing(site: Site) {
    let (table, metastore) = (site.create("t").await, &site.writer.metastore);
    for id in [3, 8] {
        metastore.seed_write_ids(&table, WriteId(id)).await.unwrap();
        assert_eq!(metastore.highest_write_id(&table).await.unwrap(), WriteId(3));
    }
}

pub async fn a_write_conflict_logs_alters_but_no_abort(site: Site) {
    let (table, writer) = (site.create("t").await, &site.writer);
    let start = writer.metastore.newest_event_id().await.unwrap();
    let (winner, loser) = (writer.begin().await.unwrap(), writer.begin().await.unwrap());
    for txn in [winner, loser] {
        let statement = Statement {
            table: table.clone(),
            partition: None,
            kind: FolderKind::Delta,
            number: 0,
            rows: vec![txn.to_string()],
        };
        writer.write(txn, &statement, true).await.unwrap();
        writer.declare_update(txn, &table, "part=any").await.unwrap();
    }
    writer.commit(winner).await.unwrap();
    assert!(writer.commit(loser).await.unwrap_err().message.contains("write conflict"));

    let mut events = Vec::new();
    while let Page { events: page, .. } =
        writer.metastore.events_after(EventId(start.0 + events.len() as i64), 1000).await.unwrap()
        && !page.is_empty()
    {
        events.extend(page);
    }
    let changes: Vec<Change> = events.iter().map(|event| Change::decode(event).unwrap()).collect();
    let is_losers_alter = |change: &Change| matches!(change, Change::AlterTable { after, write_id: WriteId(2), .. } if after.name() == table);
    assert!(changes.iter().any(is_losers_alter) && changes.contains(&Change::Commit(winner)));
    assert!(!changes.contains(&Change::Abort(loser)) && !changes.contains(&Change::Commit(loser)));
    assert!(writer.metastore.transactions().await.unwrap().has_ended(loser));
    assert_eq!(writer.metastore.writes_of(winner).await.unwrap()[0].file_uris().count(), 1);
}

pub async fn open_replayed_transactions_can_be_listed(site: Site) {
    let ours = site.replay.open(&[TxnId(40), TxnId(-1)]).await.unwrap();
    site.commit(40).await;
    let reply = site
        .writer
        .metastore
        .call("get_replayed_txns_for_policy", Struct::new().with(1, &site.policy), &[])
        .await
        .unwrap();
    assert_eq!(reply.child(0).unwrap().text_map(1), [("-1", &*ours[1].to_string())].into());
    assert_eq!(
        site.replay.open(&[TxnId(41), TxnId(-1)]).await.unwrap(),
        [ours[1]],
        "one that is open keeps the others shut"
    );
    site.commit(-1).await;
}

pub async fn the_lowest_open_write_shows_its_base_unless_a_suffix_hides_it(site: Site) {
    let table = site.create("t").await;
    site.insert(&table, 1, "old").await;
    let txn = site.allocate(2, &table, 2).await;
    site.put(&table, "base_0000002", "new").await;
    assert_eq!(site.rows(&table).await, ["new"]);

    let folder = site.writer.folder(&table);
    site.writer
        .storage
        .rename(&folder.join("base_0000002"), &folder.join(&format!("base_0000002_v{:07}", txn.0)))
        .await
        .unwrap();
    assert_eq!(site.rows(&table).await, ["old"]);

    site.allocate(3, &table, 3).await;
    site.put(&table, "base_0000003", "newer").await;
    assert_eq!(site.rows(&table).await, ["old"], "a lower open write hides a plain base");
    site.commit(3).await;
    assert_eq!(site.rows(&table).await, ["newer"]);
    site.commit(2).await;
}

pub async fn every_uncommitted_write_id_is_found_though_hive_tells_only_the_lowest(site: Site) {
    let (table, metastore) = (site.create("t").await, &site.writer.metastore);
    for id in 1..=4 {
        site.allocate(id, &table, id).await;
    }
    site.replay.abort(TxnId(3)).await.unwrap();
    let request = Struct::new().with(1, hivereplay_events::thrift::Value::texts([table.to_string()]));
    let told = metastore.request("get_valid_write_ids", request, &[]).await.unwrap().take_children(1);
    assert_eq!(told[0].integers(3).collect::<Vec<_>>(), [1]);

    let found = metastore.write_ids_of(&table).await.unwrap();
    assert_eq!(
        (found.highest, found.open, found.aborted),
        (WriteId(4), [1, 2, 4].map(WriteId).into(), [WriteId(3)].into())
    );
    for txn in [1, 2, 4] {
        site.commit(txn).await;
    }
}

pub async fn a_batch_is_dealt_out_in_the_order_of_the_targets_transactions(site: Site) {
    let table = site.create("t").await;
    let ours = site.replay.open(&[TxnId(20), TxnId(10)]).await.unwrap();
    let mut dealt =
        site.replay.allocate(&table, &[(TxnId(10), WriteId(1)), (TxnId(20), WriteId(2))], false).await.unwrap();
    dealt.sort();
    assert_eq!(dealt, [(ours[0], WriteId(1)), (ours[1], WriteId(2))]);
    site.commit(10).await;
    site.commit(20).await;
}
