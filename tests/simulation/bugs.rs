//! Mistakes planted between the daemon and its parts, to show that the judge would notice the real thing.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use hivereplay::error::Result;
use hivereplay::log::{Edit, StateStore};
use hivereplay::metastore::Transport;
use hivereplay::storage::{Chunks, Entry, Location, ReadStorage, Storage};
use hivereplay_events::objects::{ACCURATE, Accuracy, Parameters, Table};
use hivereplay_events::thrift::Struct;
use hivereplay_events::thrift::binary::{Message, MessageKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bug {
    /// A batch's open and first allocation are sent again after its commit.
    CarelessRetry,
    CommitBeforeFiles,
    CommitsOutOfOrder,
    /// An overwrite's folder is copied under the source's name.
    BaseWithoutSuffix,
    StatisticsBeforeCommit,
    /// The planner's state is saved, but not the steps that make it true.
    JournalWithoutBatch,
    /// The RPO is judged by an old answer about the source's newest event.
    SourceSeemsIdle,
}

pub struct Buggy<T: ?Sized> {
    inner: Arc<T>,
    bug: Option<Bug>,
    remembered: Mutex<Vec<Message>>,
}

pub fn plant<T: ?Sized>(bug: Option<Bug>, inner: Arc<T>) -> Arc<Buggy<T>> {
    Arc::new(Buggy { inner, bug, remembered: Mutex::default() })
}

#[async_trait]
impl Transport for Buggy<dyn Transport> {
    async fn exchange(&self, mut call: Message) -> std::io::Result<Message> {
        let mut afterwards = Vec::new();
        if let (Some(_), "commit_txn") = (self.bug, call.method.as_str()) {
            // The target checks the files that a commit names, which would stop some of these bugs.
            call.body.child_mut(1).unwrap().take(3);
        }
        match (self.bug, call.method.as_str()) {
            (Some(Bug::CarelessRetry), "open_txns" | "allocate_table_write_ids") => {
                let mut remembered = self.remembered.lock().unwrap();
                let room = remembered.len() < 2;
                remembered.extend(room.then(|| call.clone()));
            }
            (Some(Bug::CarelessRetry), "commit_txn") => afterwards = self.remembered.lock().unwrap().clone(),
            (Some(Bug::CommitsOutOfOrder), "commit_txn") => {
                let mut remembered = self.remembered.lock().unwrap();
                if remembered.is_empty() {
                    remembered.push(call.clone());
                    return Ok(Message { kind: MessageKind::Reply, body: Struct::new(), ..call });
                }
                afterwards = std::mem::take(&mut remembered);
            }
            (Some(Bug::StatisticsBeforeCommit), "alter_table_req") => {
                let request = call.body.child_mut(1).unwrap();
                let mut table = Table(request.take_child(4).unwrap());
                table.set_parameter(ACCURATE, Accuracy::ROW_COUNT_ONLY);
                request.set(4, table);
            }
            _ => {}
        }
        let mut reply = self.inner.exchange(call).await?;
        for late in afterwards {
            self.inner.exchange(late).await?;
        }
        if let (Some(Bug::SourceSeemsIdle), "get_current_notificationEventId") = (self.bug, reply.method.as_str()) {
            reply =
                std::mem::replace(&mut *self.remembered.lock().unwrap(), vec![reply.clone()]).pop().unwrap_or(reply);
        }
        Ok(reply)
    }
}

#[async_trait]
impl ReadStorage for Buggy<dyn Storage> {
    async fn list(&self, folder: &Location) -> Result<Vec<Entry>> {
        self.inner.list(folder).await
    }

    async fn read(&self, file: &Location) -> Result<Chunks> {
        self.inner.read(file).await
    }
}

#[async_trait]
impl Storage for Buggy<dyn Storage> {
    async fn write(&self, file: &Location, content: Chunks) -> Result<()> {
        match (self.bug, file.to_string().split_once("_v")) {
            (Some(Bug::CommitBeforeFiles), _) => {
                let (inner, file) = (self.inner.clone(), file.clone());
                tokio::spawn(async move { inner.write(&file, content).await });
                Ok(())
            }
            (Some(Bug::BaseWithoutSuffix), Some((base, rest))) => {
                let name = rest.split_once('/').unwrap().1;
                self.inner.write(&Location::parse(base).unwrap().join(name), content).await
            }
            _ => self.inner.write(file, content).await,
        }
    }

    async fn rename(&self, from: &Location, to: &Location) -> Result<()> {
        self.inner.rename(from, to).await
    }

    async fn remove(&self, folder: &Location) -> Result<()> {
        self.inner.remove(folder).await
    }
}

#[async_trait]
impl StateStore for Buggy<dyn StateStore> {
    async fn load(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        self.inner.load(prefix).await
    }

    async fn save(&self, mut edits: Vec<Edit>) -> Result<()> {
        edits.retain(|(key, _)| self.bug != Some(Bug::JournalWithoutBatch) || key != "batch");
        self.inner.save(edits).await
    }
}
