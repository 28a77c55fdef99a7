//! Files, the log, the state store and the topic, in memory. What they hold outlasts a crash.

use std::collections::BTreeMap;
use std::sync::Mutex;

use async_trait::async_trait;
use bytes::Bytes;
use futures::TryStreamExt;
use hivereplay::clock::{Clock, Moment};
use hivereplay::error::{ErrorKind, Result, Service};
use hivereplay::kafka::{Received, Subscription, Topic};
use hivereplay::log::{Edit, EventLog, Span, StateStore};
use hivereplay::storage::{Chunks, Entry, Location, ReadStorage, Storage, single_chunk};
use hivereplay_events::{Event, EventId};
use tokio::sync::watch;
use tokio::time::Instant;

pub struct SimulatedClock(pub Instant);

impl Clock for SimulatedClock {
    fn now(&self) -> Moment {
        Moment { millis: 1_800_000_000_000 + self.0.elapsed().as_millis() as i64, instant: Some(Instant::now()) }
    }
}

#[derive(Default)]
pub struct Files(Mutex<BTreeMap<String, Bytes>>);

impl Files {
    fn below(&self, folder: &Location) -> Vec<(String, Bytes)> {
        let prefix = format!("{}/", folder.path());
        let files = self.0.lock().unwrap();
        let inside =
            files.range(prefix.clone()..).map_while(|(path, bytes)| Some((path.strip_prefix(&prefix)?, bytes)));
        inside.map(|(path, bytes)| (path.to_owned(), bytes.clone())).collect()
    }

    pub fn contents(&self) -> Vec<Bytes> {
        self.0.lock().unwrap().values().cloned().collect()
    }
}

fn not_found(location: &Location) -> hivereplay::error::ServiceError {
    Service::new("storage", "in memory").error(ErrorKind::NotFound, format!("no {location}"))
}

#[async_trait]
impl ReadStorage for Files {
    async fn list(&self, folder: &Location) -> Result<Vec<Entry>> {
        let entry = |(path, bytes): (String, Bytes)| match path.split_once('/') {
            Some((name, _)) => Entry { name: name.to_owned(), length: None },
            None => Entry { name: path, length: Some(bytes.len() as u64) },
        };
        let mut entries: Vec<Entry> = self.below(folder).into_iter().map(entry).collect();
        entries.dedup();
        if entries.is_empty() { Err(not_found(folder)) } else { Ok(entries) }
    }

    async fn read(&self, file: &Location) -> Result<Chunks> {
        self.0.lock().unwrap().get(file.path()).cloned().map(single_chunk).ok_or_else(|| not_found(file))
    }
}

#[async_trait]
impl Storage for Files {
    async fn write(&self, file: &Location, content: Chunks) -> Result<()> {
        let chunks: Vec<Bytes> = content.try_collect().await?;
        self.0.lock().unwrap().insert(file.path().to_owned(), chunks.concat().into());
        Ok(())
    }

    async fn rename(&self, from: &Location, to: &Location) -> Result<()> {
        let moved = self.below(from);
        if moved.is_empty() {
            return Err(not_found(from));
        }
        self.remove(from).await?;
        self.0.lock().unwrap().extend(moved.into_iter().map(|(path, bytes)| (to.join(&path).path().to_owned(), bytes)));
        Ok(())
    }

    async fn remove(&self, folder: &Location) -> Result<()> {
        let prefix = format!("{}/", folder.path());
        self.0.lock().unwrap().retain(|path, _| !path.starts_with(&prefix));
        Ok(())
    }
}

#[derive(Default)]
pub struct Store(Mutex<BTreeMap<String, Vec<u8>>>);

#[async_trait]
impl StateStore for Store {
    async fn load(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        Ok(self.0.lock().unwrap().clone().into_iter().filter(|(key, _)| key.starts_with(prefix)).collect())
    }

    async fn save(&self, edits: Vec<Edit>) -> Result<()> {
        let mut entries = self.0.lock().unwrap();
        for (key, value) in edits {
            match value {
                Some(value) => entries.insert(key, value),
                None => entries.remove(&key),
            };
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Log {
    events: Mutex<Vec<Event>>,
    span: watch::Sender<Option<Span>>,
}

#[async_trait]
impl EventLog for Log {
    fn span(&self) -> watch::Receiver<Option<Span>> {
        self.span.subscribe()
    }

    async fn append(&self, after: EventId, events: &[Event], offset: i64) -> Result<()> {
        let span = self.span.borrow().unwrap_or(Span { start: after, head: after, offset });
        assert_eq!(span.head, after);
        assert!(events.iter().zip(after.0 + 1..).all(|(event, id)| event.id().0 == id));
        self.events.lock().unwrap().extend_from_slice(events);
        self.span.send_replace(Some(Span { head: EventId(after.0 + events.len() as i64), offset, ..span }));
        Ok(())
    }

    async fn read(&self, after: EventId, limit: usize) -> Result<Vec<Event>> {
        Ok(self.events.lock().unwrap().iter().filter(|event| event.id() > after).take(limit).cloned().collect())
    }

    async fn trim(&self, _consumed: EventId) -> Result<()> {
        Ok(())
    }
}

pub struct Records {
    service: Service,
    values: watch::Sender<Vec<String>>,
}

impl Default for Records {
    fn default() -> Self {
        Self { service: Service::new("kafka", "in memory"), values: watch::Sender::default() }
    }
}

#[async_trait]
impl Topic for Records {
    fn service(&self) -> &Service {
        &self.service
    }

    async fn offsets(&self) -> Result<std::ops::Range<i64>> {
        Ok(0..self.values.borrow().len() as i64)
    }

    async fn publish(&self, values: &[String]) -> Result<()> {
        self.values.send_modify(|stored| stored.extend_from_slice(values));
        Ok(())
    }

    async fn subscribe(&self, offset: i64) -> Result<Box<dyn Subscription>> {
        Ok(Box::new(Reader(self.values.subscribe(), offset as usize)))
    }
}

struct Reader(watch::Receiver<Vec<String>>, usize);

#[async_trait]
impl Subscription for Reader {
    async fn receive(&mut self) -> Result<Vec<Received>> {
        let from = self.1;
        let values = self.0.wait_for(|values| values.len() > from).await.unwrap();
        self.1 = values.len();
        Ok(values
            .iter()
            .zip(0..)
            .skip(from)
            .map(|(value, offset)| Received { offset, value: value.clone().into() })
            .collect())
    }
}
