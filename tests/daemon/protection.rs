//! The daemon destroys nothing and shows nothing wrong when the world is not as it left it.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use futures::executor::block_on;
use hivereplay::embedded::{MemoryMetastore, Server};
use hivereplay::metastore::{LISTENERS_SETTING, Transport};
use hivereplay::status::PolicyState;
use hivereplay::storage::{single_chunk, walk};
use hivereplay_events::thrift::binary::Message;

use crate::harness::{Rig, begin_insert, insert, table};

fn until_state(rig: &Rig, state: PolicyState, reason: &str) {
    rig.until(&format!("{state}: {reason}"), |rig| {
        let policy = rig.policy();
        policy.state == state && policy.reason.is_some_and(|given| given.contains(reason))
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_with_foreign_tables_is_refused_until_they_are_gone() {
    let mut rig = Rig::new().await;
    rig.target().create_database("sales").await.unwrap();
    rig.target().create_table(&table("theirs"), false).await.unwrap();
    let untouched = rig.target().metastore.newest_event_id().await.unwrap();
    rig.start();
    until_state(&rig, PolicyState::Refused, "sales.theirs");
    assert_eq!(rig.target().metastore.newest_event_id().await.unwrap(), untouched);

    rig.target().drop_table(&table("theirs"), true).await.unwrap();
    rig.catch_up();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_daemon_with_another_state_directory_writes_nothing() {
    let mut rig = Rig::running().await;
    rig.stop();
    rig.edit_config("/state\"", "/other-state\"");
    insert(rig.source(), &["a"], "second").await;
    let untouched = rig.target().metastore.newest_event_id().await.unwrap();
    rig.start();
    until_state(&rig, PolicyState::Fenced, "belongs to policy sales of instance");
    assert_eq!((rig.target().metastore.newest_event_id().await.unwrap(), rig.policy().rpo_seconds), (untouched, None));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_on_the_target_holds_its_table_and_survives_until_the_table_is_dropped() {
    let rig = Rig::running().await;
    insert(rig.target(), &["a"], "theirs").await;
    insert(rig.source(), &["a"], "ours").await;
    insert(rig.source(), &["b"], "other").await;
    insert(rig.source(), &["a", "b"], "shared").await;
    rig.until_held("a", "drop sales.a on the target");
    rig.until_held("b", "shares");
    assert_eq!([rig.rows("a").await, rig.rows("b").await], [["first", "theirs"], ["first", "other"]]);

    rig.target().drop_table(&table("a"), true).await.unwrap();
    rig.catch_up();
    assert_eq!([rig.rows("a").await, rig.rows("b").await], [["first", "ours", "shared"], ["first", "other", "shared"]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_table_that_is_dropped_on_the_target_comes_back() {
    let rig = Rig::running().await;
    rig.target().drop_table(&table("a"), true).await.unwrap();
    rig.until("it is noticed", |rig| rig.log().contains("it is missing on the target"));
    rig.catch_up();
    assert_eq!(rig.rows("a").await, ["first"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_aborted_on_the_target_is_not_taken_for_committed() {
    let rig = Rig::running().await;
    let txn = begin_insert(rig.source(), &["a"], "second").await;
    rig.catch_up();
    let replayed = rig.target().metastore.transactions().await.unwrap().open.pop_first().unwrap();
    rig.target().abort(replayed).await.unwrap();
    rig.source().commit(txn).await.unwrap();
    rig.until_held("a", "ended on the target");
    assert!(!rig.catches_up_within("1s"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_files_of_a_new_table_are_not_taken_for_those_of_a_dropped_one() {
    let mut rig = Rig::running().await;
    rig.stop();
    insert(rig.source(), &["a"], "second").await;
    rig.source().drop_table(&table("a"), true).await.unwrap();
    rig.source().create_table(&table("a"), false).await.unwrap();
    for row in ["new first", "new second"] {
        insert(rig.source(), &["a"], row).await;
    }
    rig.start();
    rig.until_held("a", "drops it");
    rig.until("all is applied", |rig| rig.policy().lag_events == 0);
    assert_eq!(rig.rows("a").await, ["first"]);
    assert_eq!(walk::data_files(&*rig.target().storage, &rig.target().folder(&table("a"))).await.unwrap().len(), 1);
    let is_closed = || block_on(rig.target().metastore.transactions()).unwrap().open.is_empty();
    rig.until("the hopeless transaction no longer blocks the cleaner", |_| is_closed());
    assert_eq!(rig.rows("a").await, ["first"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_target_that_is_the_source_under_another_name_is_never_written_to() {
    let mut rig = Rig::new().await;
    insert(rig.source(), &["a"], "precious").await;
    std::os::unix::fs::symlink(rig.source().root.path(), rig.target().root.path()).unwrap();
    rig.start();
    rig.until_held("a", "unless it is the source's own");
    assert_eq!(rig.sandbox.source.read(&table("a")).await.unwrap().rows, ["precious"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_in_the_way_holds_a_new_table_until_it_is_moved() {
    let rig = Rig::running().await;
    let folder = rig.target().folder(&table("c"));
    rig.target()
        .storage
        .write(&folder.join("delta_0000001_0000001_0000/stale"), single_chunk("stale\n"))
        .await
        .unwrap();
    rig.source().create_table(&table("c"), false).await.unwrap();
    insert(rig.source(), &["c"], "fresh").await;
    rig.until_held("c", "move it away");
    rig.target().storage.remove(&folder).await.unwrap();
    rig.catch_up();
    assert_eq!(rig.rows("c").await, ["fresh"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_folder_that_is_not_mounted_is_not_taken_for_an_empty_table() {
    let mut rig = Rig::new().await;
    insert(rig.source(), &["a"], "row").await;
    std::fs::rename(rig.source().root.path(), rig.sandbox.path("unmounted")).unwrap();
    rig.start();
    rig.until_held("a", "No such file");
    assert_eq!(rig.policy().rpo_seconds, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restored_source_stops_the_policy_for_good() {
    let mut rig = Rig::running().await;
    insert(rig.source(), &["a"], "second").await;
    rig.catch_up();
    rig.stop();

    // It has gone on past the log's head, with other events.
    let restored = Rig::new().await;
    for row in ["one", "two", "three", "four"] {
        insert(restored.source(), &["b"], row).await;
    }
    let (old, new) =
        (rig.sandbox.source.server.address.to_string(), restored.sandbox.source.server.address.to_string());
    rig.edit_config(&old, &new);
    rig.start();
    until_state(&rig, PolicyState::Diverged, "is not the one in the log");
    rig.stop();
    rig.edit_config(&new, &old);
    rig.start();
    until_state(&rig, PolicyState::Diverged, "restore");
    assert_eq!([rig.rows("a").await, rig.rows("b").await], [vec!["first", "second"], vec!["first"]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wider_selection_is_followed_and_a_new_destination_is_refused() {
    let mut rig = Rig::new().await;
    insert(rig.source(), &["a", "b"], "first").await;
    rig.edit_config("{ name = \"sales\" }", "{ name = \"sales\", exclude = \"B\" }");
    rig.start();
    rig.catch_up();
    assert_eq!(rig.target().metastore.table_names("sales").await.unwrap(), [table("a")]);

    rig.stop();
    rig.edit_config(", exclude = \"B\"", ", include = \"(?!c).*\"");
    rig.sandbox.target.server.set_down(true);
    rig.start();
    assert_eq!(rig.policy().rpo_seconds, None, "the target has none of the new table");
    rig.sandbox.target.server.set_down(false);
    rig.catch_up();
    assert_eq!(rig.rows("b").await, ["first"]);

    rig.stop();
    rig.edit_config("{ name = \"sales\"", "{ target_name = \"elsewhere\", name = \"sales\"");
    rig.start();
    until_state(&rig, PolicyState::Refused, "would now go to elsewhere.a");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_that_logs_no_events_is_not_taken_for_an_idle_one() {
    struct WithoutListener(Arc<MemoryMetastore>);

    #[async_trait::async_trait]
    impl Transport for WithoutListener {
        async fn exchange(&self, mut call: Message) -> std::io::Result<Message> {
            if call.body.text(1) == Some(LISTENERS_SETTING) {
                call.body.set(1, "hive.unset");
            }
            self.0.exchange(call).await
        }
    }

    let mut rig = Rig::new().await;
    let silent = Server::start(Arc::new(WithoutListener(rig.sandbox.source.memory.clone()))).await.unwrap();
    rig.edit_config(&rig.sandbox.source.server.address.to_string(), &silent.address.to_string());
    rig.start();
    until_state(&rig, PolicyState::Waiting, LISTENERS_SETTING);
    assert_eq!(rig.policy().rpo_seconds, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_abort_on_the_target_during_a_stalled_copy_is_not_taken_for_our_commit() {
    let mut rig = Rig::running().await;
    rig.stop();
    let txn = begin_insert(rig.source(), &["a"], "second").await;
    // Opening a pipe waits for a writer, so the copy stalls.
    let file = PathBuf::from(rig.source().folder(&table("a")).join("delta_0000002_0000002_0000/000000_0").path());
    std::fs::rename(&file, rig.sandbox.path("aside")).unwrap();
    assert!(Command::new("mkfifo").arg(&file).status().unwrap().success());
    rig.source().commit(txn).await.unwrap();
    rig.start();
    let allocated = || block_on(rig.target().metastore.highest_write_id(&table("a"))).unwrap().0 == 2;
    rig.until("the write is allocated", |_| allocated());
    rig.stop();

    let replayed = rig.target().metastore.transactions().await.unwrap().open.pop_first().unwrap();
    rig.target().abort(replayed).await.unwrap();
    rig.sandbox.target.memory.forget_aborted();
    std::fs::rename(rig.sandbox.path("aside"), &file).unwrap();
    rig.start();
    rig.until_held("a", "drop sales.a on the target");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unreadable_file_holds_its_table_only_and_until_it_is_readable() {
    let mut rig = Rig::running().await;
    rig.stop();
    insert(rig.source(), &["a"], "second").await;
    insert(rig.source(), &["b"], "third").await;
    // It opens, but gives an I/O error when it is read.
    let file = PathBuf::from(rig.source().folder(&table("a")).join("delta_0000002_0000002_0000/000000_0").path());
    std::fs::rename(&file, rig.sandbox.path("aside")).unwrap();
    std::os::unix::fs::symlink("/proc/self/mem", &file).unwrap();
    rig.start();
    rig.until_held("a", "cannot read");
    rig.until("the other table goes on", |rig| rig.policy().transactions_applied == 1);
    std::fs::rename(rig.sandbox.path("aside"), &file).unwrap();
    rig.catch_up();
    assert_eq!([rig.rows("a").await, rig.rows("b").await], [["first", "second"], ["first", "third"]]);
}
