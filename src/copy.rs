//! Moves files to the target, many at once. It knows nothing of transactions.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;

use crate::acid::{MARKER_FILE, Marker};
use crate::error::{ErrorKind, Result};
use crate::failpoint;
use crate::storage::{Location, ReadStorage, Storage, single_chunk};

/// Small files cost round trips, not bandwidth, so it takes this many to keep two clusters busy.
pub const STREAMS: usize = 32;
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(1)];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Transfer {
    File {
        from: Location,
        to: Location,
    },
    /// The marker file of the base folder `base`.
    Marker {
        base: Location,
        marker: Marker,
    },
}

impl Transfer {
    pub fn destination(&self) -> Location {
        match self {
            Self::File { to, .. } => to.clone(),
            Self::Marker { base, .. } => base.join(MARKER_FILE),
        }
    }
}

pub struct Copier {
    pub source: Arc<dyn ReadStorage>,
    pub target: Arc<dyn Storage>,
    /// Hands out streams in the order asked, so the oldest commit's files go first.
    streams: Semaphore,
    copied_bytes: Arc<AtomicU64>,
}

impl Copier {
    pub fn new(source: Arc<dyn ReadStorage>, target: Arc<dyn Storage>, copied_bytes: Arc<AtomicU64>) -> Self {
        Self { source, target, streams: Semaphore::new(STREAMS), copied_bytes }
    }

    /// Another with streams of its own, so that commits do not queue behind a snapshot's files.
    pub fn separate(&self) -> Self {
        Self::new(self.source.clone(), self.target.clone(), self.copied_bytes.clone())
    }

    pub async fn transfer(&self, transfers: Vec<Transfer>) -> Result<()> {
        stream::iter(transfers)
            .map(|transfer| self.transfer_patiently(transfer))
            .buffer_unordered(STREAMS)
            .try_collect()
            .await
    }

    /// A passing fault of one file must not cost the copy of all the others of its commit.
    async fn transfer_patiently(&self, transfer: Transfer) -> Result<()> {
        for pause in RETRY_PAUSES {
            match self.transfer_one(&transfer).await {
                Err(error) if error.kind != ErrorKind::NotFound => tokio::time::sleep(pause).await,
                outcome => return outcome,
            }
        }
        self.transfer_one(&transfer).await
    }

    async fn transfer_one(&self, transfer: &Transfer) -> Result<()> {
        let _stream = self.streams.acquire().await.expect("the semaphore is never closed");
        let content = match transfer {
            Transfer::Marker { marker, .. } => single_chunk(marker.content()),
            Transfer::File { from, .. } => {
                let copied = self.copied_bytes.clone();
                Box::pin(self.source.read(from).await?.inspect_ok(move |chunk| {
                    failpoint::reach("mid-copy");
                    copied.fetch_add(chunk.len() as u64, Ordering::Relaxed);
                }))
            }
        };
        self.target.write(&transfer.destination(), content).await
    }
}
