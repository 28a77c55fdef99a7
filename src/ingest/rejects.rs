//! Kafka records that could not be used, kept for an operator to see.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use crate::error::{Result, Service};
use crate::log::{StateStore, codec};

const KEPT_RECORDS: u64 = 200;
const KEPT_BYTES: usize = 256 << 10;
const PREFIX: &str = "rejected/";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejected {
    pub offset: i64,
    pub reason: String,
    pub payload: Vec<u8>,
}

pub struct Rejects {
    store: Arc<dyn StateStore>,
    service: Service,
    count: AtomicU64,
}

fn key(number: u64) -> String {
    format!("{PREFIX}{number:020}")
}

impl Rejects {
    pub async fn open(cluster: &str, store: Arc<dyn StateStore>) -> Result<Self> {
        let last = store.load(PREFIX).await?.pop().and_then(|(key, _)| key.strip_prefix(PREFIX)?.parse().ok());
        Ok(Self { store, service: Service::new("state of", cluster), count: AtomicU64::new(last.unwrap_or(0)) })
    }

    /// How many there have ever been.
    pub fn count(&self) -> u64 {
        self.count.load(Ordering::Relaxed)
    }

    /// The latest ones, oldest first.
    pub async fn list(&self) -> Result<Vec<Rejected>> {
        let entries = self.store.load(PREFIX).await?;
        entries.iter().map(|(_, bytes)| codec::decode(bytes).map_err(|error| self.service.refused(error))).collect()
    }

    pub async fn keep(&self, records: Vec<Rejected>) -> Result<()> {
        let Some(first) = records.first() else { return Ok(()) };
        tracing::warn!(
            records = records.len(),
            first_offset = first.offset,
            reason = first.reason,
            "Kafka records cannot be used; `hivereplay log --rejected` shows them, and the source is asked instead"
        );
        let count = self.count() + records.len() as u64;
        let mut edits = Vec::new();
        for (number, mut record) in (self.count() + 1..).zip(records) {
            record.payload.truncate(KEPT_BYTES);
            edits.extend((number + KEPT_RECORDS > count).then(|| (key(number), Some(codec::encode(&record)))));
            edits.extend(number.checked_sub(KEPT_RECORDS).map(|oldest| (key(oldest), None)));
        }
        self.store.save(edits).await?;
        self.count.store(count, Ordering::Relaxed);
        Ok(())
    }
}
