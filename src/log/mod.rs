//! What the daemon keeps on disk: each source's events, and small stores of replay state. Only this module knows sled.

pub mod codec;
mod db;
mod directory;
mod segments;
mod state;

use async_trait::async_trait;
use hivereplay_events::{Event, EventId};
use tokio::sync::watch;

use crate::error::Result;
pub use directory::StateDir;
pub use segments::SegmentedLog;
pub use state::SledStore;

/// What a log holds durably.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    /// The event before the first one held.
    pub start: EventId,
    pub head: EventId,
    /// The Kafka offset from which to go on.
    pub offset: i64,
}

/// One source's events, without gaps.
#[async_trait]
pub trait EventLog: Send + Sync {
    /// `None` until the first append has said where the log starts.
    fn span(&self) -> watch::Receiver<Option<Span>>;

    /// Durably adds the events that follow `after`, which must be the head, with the offset: all of it or nothing.
    async fn append(&self, after: EventId, events: &[Event], offset: i64) -> Result<()>;

    /// The events that follow `after`: at most `limit`, and fewer if they are large. Fails if they are no longer held.
    async fn read(&self, after: EventId, limit: usize) -> Result<Vec<Event>>;

    /// Drops what retention allows of the events up to `consumed`. Fails if the log is still over its size.
    async fn trim(&self, consumed: EventId) -> Result<()>;
}

/// A key with its new value, or with `None` to remove it.
pub type Edit = (String, Option<Vec<u8>>);

#[async_trait]
pub trait StateStore: Send + Sync {
    /// Every entry whose key starts with `prefix`, in key order.
    async fn load(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>>;

    /// Durably makes all of the edits, or none.
    async fn save(&self, edits: Vec<Edit>) -> Result<()>;
}
