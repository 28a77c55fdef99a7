//! The event log: a row of sled databases, so that retention is the removal of a folder.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use hivereplay_events::{Event, EventId, Notification, WriteInfo};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::db::{Db, Key};
use super::{EventLog, Span, StateDir, codec};
use crate::config::LogConfig;
use crate::error::Result;

const SEGMENT_EVENTS: i64 = 100_000;
const SEGMENT_BYTES: u64 = 256 << 20;
/// The most that one read returns, so that a backlog of large events does not fill memory.
const READ_BYTES: usize = 4 << 20;
/// Older segments kept open, for a policy and its look-ahead.
const OPEN_READERS: usize = 2;
const POSITION_KEY: &[u8] = b"position";

#[derive(Serialize, Deserialize)]
struct Position {
    head: EventId,
    offset: i64,
}

type StoredEvent = (Notification, Option<Vec<WriteInfo>>, Option<i64>);

fn event_key(id: EventId) -> Key {
    [b"e".as_slice(), &id.0.to_be_bytes()].concat()
}

fn decode<T: serde::de::DeserializeOwned>(segment: &Segment, bytes: &[u8]) -> io::Result<T> {
    codec::decode(bytes).map_err(|error| io::Error::other(format!("{}: {error}", segment.db.folder().display())))
}

struct Segment {
    /// The event before its first, and its folder's name.
    start: EventId,
    db: Db,
}

struct Segments {
    folder: PathBuf,
    limits: LogConfig,
    all: VecDeque<Segment>,
    recently_read: VecDeque<EventId>,
    span: watch::Sender<Option<Span>>,
}

pub struct SegmentedLog {
    directory: Arc<StateDir>,
    segments: Arc<Mutex<Segments>>,
    span: watch::Receiver<Option<Span>>,
}

impl SegmentedLog {
    pub fn open(directory: &Arc<StateDir>, source: &str, limits: LogConfig) -> Result<Self> {
        let segments = Segments::open(directory.folder("log", source), limits).map_err(|e| directory.failure(e))?;
        Ok(Self {
            directory: directory.clone(),
            span: segments.span.subscribe(),
            segments: Arc::new(Mutex::new(segments)),
        })
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Segments) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let segments = self.segments.clone();
        crate::blocking(move || work(&mut segments.lock().unwrap())).await.map_err(|e| self.directory.failure(e))
    }
}

#[async_trait]
impl EventLog for SegmentedLog {
    fn span(&self) -> watch::Receiver<Option<Span>> {
        self.span.clone()
    }

    async fn append(&self, after: EventId, events: &[Event], offset: i64) -> Result<()> {
        assert!(events.iter().zip(after.0 + 1..).all(|(event, id)| event.id().0 == id), "the log takes no gaps");
        let entry = |event: &Event| {
            (event_key(event.id()), codec::encode(&(&event.notification, &event.writes, event.not_before)))
        };
        let entries: Vec<_> = events.iter().map(entry).collect();
        self.with(move |segments| segments.append(after, &entries, offset)).await
    }

    async fn read(&self, after: EventId, limit: usize) -> Result<Vec<Event>> {
        self.with(move |segments| segments.read(after, limit)).await
    }

    async fn trim(&self, consumed: EventId) -> Result<()> {
        self.with(move |segments| segments.trim(consumed)).await
    }
}

impl Segments {
    fn open(folder: PathBuf, limits: LogConfig) -> io::Result<Self> {
        std::fs::create_dir_all(&folder)?;
        let mut all = Vec::new();
        for entry in std::fs::read_dir(&folder)? {
            let path = entry?.path();
            match path.file_name().and_then(|name| name.to_str()?.parse().ok()) {
                Some(start) => all.push(Segment { start: EventId(start), db: Db::new(path) }),
                None if path.extension().is_some_and(|ending| ending == "removed") => std::fs::remove_dir_all(path)?,
                None => {}
            }
        }
        all.sort_by_key(|segment| segment.start);
        let mut span = None;
        while let Some(newest) = all.last_mut() {
            if let Some(bytes) = newest.db.get(POSITION_KEY)? {
                let Position { head, offset } = decode(newest, &bytes)?;
                span = Some(Span { start: all[0].start, head, offset });
                break;
            }
            // A crash came between its creation and its first append.
            all.pop().map(remove).transpose()?;
        }
        Ok(Self { folder, limits, all: all.into(), recently_read: VecDeque::new(), span: watch::Sender::new(span) })
    }

    fn append(&mut self, after: EventId, entries: &[(Key, Vec<u8>)], offset: i64) -> io::Result<()> {
        assert!(self.span.borrow().is_none_or(|span| span.head == after), "an append must follow the head");
        let largest = SEGMENT_BYTES.min(self.limits.max_size.as_u64() / 4);
        let has_room = |newest: &Segment| {
            let events = after.0 - newest.start.0;
            entries.is_empty() || events == 0 || (events < SEGMENT_EVENTS && newest.db.bytes_on_disk() < largest)
        };
        if !self.all.back().is_some_and(has_room) {
            if let Some(full) = self.all.back_mut() {
                full.db.close();
            }
            self.all.push_back(Segment { start: after, db: Db::new(self.folder.join(format!("{:020}", after.0))) });
        }
        let head = EventId(after.0 + entries.len() as i64);
        let position = (POSITION_KEY.to_vec(), Some(codec::encode(&Position { head, offset })));
        self.all.back_mut().expect("a segment was added above").db.commit(entries, &[position])?;
        self.span.send_replace(Some(Span { start: self.all[0].start, head, offset }));
        Ok(())
    }

    fn read(&mut self, after: EventId, limit: usize) -> io::Result<Vec<Event>> {
        // sled shows a write before it is durable, so the head comes from our own record.
        let Some(span) = self.span.borrow().filter(|span| after < span.head) else { return Ok(Vec::new()) };
        let index = self.all.iter().rposition(|segment| segment.start <= after).ok_or_else(|| {
            io::Error::other(format!("the log starts at event {}, after event {}", span.start.next(), after.next()))
        })?;
        self.note_read(index);
        let last = span.head.min(EventId(after.0.saturating_add(limit as i64)));
        let segment = &mut self.all[index];
        let mut events = Vec::new();
        for (_, bytes) in segment.db.scan(event_key(after.next())..event_key(last.next()), READ_BYTES)? {
            let (notification, writes, not_before): StoredEvent = decode(segment, &bytes)?;
            events.push(Event { notification, writes, not_before });
        }
        if events.is_empty() || events.iter().zip(after.0 + 1..).any(|(event, id)| event.id().0 != id) {
            let folder = segment.db.folder().display();
            return Err(io::Error::other(format!("{folder} is damaged: events after {after} are missing")));
        }
        Ok(events)
    }

    fn note_read(&mut self, index: usize) {
        let start = self.all[index].start;
        if index + 1 == self.all.len() {
            return;
        }
        self.recently_read.retain(|other| *other != start);
        self.recently_read.push_back(start);
        if self.recently_read.len() > OPEN_READERS {
            let oldest = self.recently_read.pop_front();
            self.all.iter_mut().filter(|segment| Some(segment.start) == oldest).for_each(|segment| segment.db.close());
        }
    }

    fn trim(&mut self, consumed: EventId) -> io::Result<()> {
        let mut bytes: u64 = self.all.iter().map(|segment| segment.db.bytes_on_disk()).sum();
        while let Some(next) = self.all.get(1).filter(|next| next.start <= consumed) {
            // A segment's last event is older than the next segment, whose `conf` sled writes once.
            let age = next.db.folder().join("conf").metadata()?.modified()?.elapsed().unwrap_or_default();
            if age < self.limits.retention && bytes <= self.limits.max_size.as_u64() {
                break;
            }
            let start = next.start;
            bytes -= self.all[0].db.bytes_on_disk().min(bytes);
            self.span.send_modify(|span| span.iter_mut().for_each(|span| span.start = start));
            self.all.pop_front().map(remove).transpose()?;
        }
        if bytes > self.limits.max_size.as_u64() && self.all.len() > 1 {
            return Err(io::Error::other(format!(
                "the log is full of events that a policy has yet to apply, so newer ones wait in Kafka; \
                 see what holds the policy, or raise `log.max_size` from {}",
                self.limits.max_size
            )));
        }
        Ok(())
    }
}

/// Renames first, so that a crash cannot leave half a segment under its name.
fn remove(mut segment: Segment) -> io::Result<()> {
    segment.db.close();
    let removed = segment.db.folder().with_extension("removed");
    std::fs::rename(segment.db.folder(), &removed)?;
    std::fs::remove_dir_all(removed)
}
