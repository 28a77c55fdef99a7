//! What stands between the daemon and each in-memory part: delays, failures and crashes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::TryStreamExt;
use hivereplay::error::{Result, Service};
use hivereplay::kafka::{Subscription, Topic};
use hivereplay::log::{Edit, EventLog, Span, StateStore};
use hivereplay::metastore::Transport;
use hivereplay::storage::{Chunks, Entry, Location, ReadStorage, Storage, single_chunk};
use hivereplay_events::thrift::binary::Message;
use hivereplay_events::{Event, EventId};
use tokio::sync::{mpsc, watch};

use crate::judge::Judge;

pub struct Faults {
    pub rng: Mutex<fastrand::Rng>,
    pub enabled: AtomicBool,
    /// The chance that a call which changes something fails, and that it is the daemon's last.
    pub failure_rate: f64,
    pub crash_rate: f64,
    pub crashes: mpsc::UnboundedSender<String>,
}

impl Faults {
    fn happens(&self, chance: f64) -> bool {
        self.enabled.load(Ordering::Relaxed) && self.rng.lock().unwrap().f64() < chance
    }

    /// One side of a call. After a crash it never returns.
    async fn gate(&self, side: &str, call: &str, changes: bool) -> Result<()> {
        let (pause, weight) = (self.rng.lock().unwrap().u64(0..4), if changes { 1.0 } else { 0.1 });
        tokio::time::sleep(Duration::from_millis(pause)).await;
        if self.happens(self.crash_rate * weight) {
            self.crashes.send(format!("{side} {call}")).unwrap();
            std::future::pending::<()>().await;
        }
        if self.happens(self.failure_rate * weight) {
            return Err(Service::new("simulated", "fault").unreachable(format!("{side} {call}")));
        }
        Ok(())
    }
}

pub struct Faulty<T: ?Sized> {
    pub inner: Arc<T>,
    pub faults: Arc<Faults>,
    /// Set on the target's parts.
    pub judge: Option<Arc<Judge>>,
}

impl<T: ?Sized> Faulty<T> {
    async fn read_only<V>(&self, call: &str, work: impl Future<Output = Result<V>>) -> Result<V> {
        self.faults.gate("before", call, false).await?;
        let outcome = work.await;
        self.faults.gate("after", call, false).await.and(outcome)
    }

    async fn changing<V>(&self, call: &str, work: impl Future<Output = Result<V>>) -> Result<V> {
        self.faults.gate("before", call, true).await?;
        let outcome = work.await;
        self.judge.iter().for_each(|judge| judge.inspect(call));
        self.faults.gate("after", call, true).await.and(outcome)
    }
}

#[async_trait]
impl Transport for Faulty<dyn Transport> {
    async fn exchange(&self, call: Message) -> std::io::Result<Message> {
        let method = call.method.clone();
        let exchange = async { Ok(self.inner.exchange(call).await.unwrap()) };
        let reply = if method.starts_with("get_") {
            self.read_only(&method, exchange).await
        } else {
            assert!(self.judge.is_some(), "{method} was sent to the source");
            self.changing(&method, exchange).await
        };
        reply.map_err(std::io::Error::other)
    }
}

#[async_trait]
impl ReadStorage for Faulty<dyn Storage> {
    async fn list(&self, folder: &Location) -> Result<Vec<Entry>> {
        self.read_only("list", self.inner.list(folder)).await
    }

    async fn read(&self, file: &Location) -> Result<Chunks> {
        self.read_only("read", self.inner.read(file)).await
    }
}

#[async_trait]
impl Storage for Faulty<dyn Storage> {
    /// In two steps, so that a fault can leave half a file.
    async fn write(&self, file: &Location, content: Chunks) -> Result<()> {
        let whole: Bytes = content.try_collect::<Vec<_>>().await?.concat().into();
        self.changing("write half", self.inner.write(file, single_chunk(whole.slice(..whole.len() / 2)))).await?;
        self.changing("write", self.inner.write(file, single_chunk(whole))).await
    }

    async fn rename(&self, from: &Location, to: &Location) -> Result<()> {
        self.changing("rename", self.inner.rename(from, to)).await
    }

    async fn remove(&self, folder: &Location) -> Result<()> {
        self.changing("remove", self.inner.remove(folder)).await
    }
}

#[async_trait]
impl StateStore for Faulty<dyn StateStore> {
    async fn load(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        self.inner.load(prefix).await
    }

    async fn save(&self, edits: Vec<Edit>) -> Result<()> {
        self.changing("save", self.inner.save(edits)).await
    }
}

#[async_trait]
impl EventLog for Faulty<dyn EventLog> {
    fn span(&self) -> watch::Receiver<Option<Span>> {
        self.inner.span()
    }

    async fn append(&self, after: EventId, events: &[Event], offset: i64) -> Result<()> {
        self.changing("append", self.inner.append(after, events, offset)).await
    }

    async fn read(&self, after: EventId, limit: usize) -> Result<Vec<Event>> {
        self.read_only("read log", self.inner.read(after, limit)).await
    }

    async fn trim(&self, consumed: EventId) -> Result<()> {
        self.inner.trim(consumed).await
    }
}

#[async_trait]
impl Topic for Faulty<dyn Topic> {
    fn service(&self) -> &Service {
        self.inner.service()
    }

    async fn offsets(&self) -> Result<std::ops::Range<i64>> {
        self.read_only("offsets", self.inner.offsets()).await
    }

    async fn publish(&self, values: &[String]) -> Result<()> {
        let rate = self.faults.failure_rate;
        let mangle = |value: &String| match () {
            () if self.faults.happens(rate) => vec![],
            () if self.faults.happens(rate) => vec![value.clone(), value.clone()],
            () if self.faults.happens(rate) => vec![value[..value.len() / 2].to_owned()],
            () => vec![value.clone()],
        };
        let values: Vec<String> = values.iter().flat_map(mangle).collect();
        self.read_only("publish", self.inner.publish(&values)).await
    }

    async fn subscribe(&self, offset: i64) -> Result<Box<dyn Subscription>> {
        self.read_only("subscribe", self.inner.subscribe(offset)).await
    }
}
