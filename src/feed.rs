//! Events straight from the source, with what only the source can add. The relay lives on this; ingest fills holes with it.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use hivereplay_events::{Change, Event, EventId, Notification, TxnId};

use crate::error::Result;
use crate::metastore::{Metastore, Page};

/// The most events asked for at once.
pub const PAGE: usize = 1000;
const CONCURRENT_CALLS: usize = 4;
/// Transactions that end without an event would otherwise be remembered for good.
const MAX_READERS: usize = 100_000;

pub struct Feed {
    source: Metastore,
    /// Transactions seen to open that have no write id so far. Most commits are of these, and have no files to ask for.
    readers: BTreeSet<TxnId>,
    /// The last event seen. After a jump, an allocation may have gone unseen.
    seen: EventId,
}

impl Feed {
    pub fn new(source: Metastore) -> Self {
        Self { source, readers: BTreeSet::new(), seen: EventId(0) }
    }

    /// Gives each commit its files, where it lacks them.
    pub async fn complete(&mut self, events: &mut [Event]) -> Result<()> {
        let mut writers = Vec::new();
        for (index, event) in events.iter_mut().enumerate() {
            match self.observe(&event.notification) {
                Some((txn, true)) if event.writes.is_none() => writers.push((index, txn)),
                Some(_) => _ = event.writes.get_or_insert_default(),
                None => {}
            }
        }
        let source = &self.source;
        let mut fetched = stream::iter(writers)
            .map(|(index, txn)| async move { source.writes_of(txn).await.map(|writes| (index, writes)) })
            .buffer_unordered(CONCURRENT_CALLS);
        while let Some((index, writes)) = fetched.try_next().await? {
            events[index].writes = Some(writes);
        }
        Ok(())
    }

    /// For a commit, returns its transaction and whether that may have written.
    fn observe(&mut self, notification: &Notification) -> Option<(TxnId, bool)> {
        if notification.event_id != self.seen.next() || self.readers.len() > MAX_READERS {
            self.readers.clear();
        }
        self.seen = notification.event_id;
        if !matches!(&*notification.event_type, "OPEN_TXN" | "ALLOC_WRITE_ID_EVENT" | "COMMIT_TXN" | "ABORT_TXN") {
            return None;
        }
        match Change::decode(notification) {
            Ok(Change::Commit(txn)) => return Some((txn, !self.readers.remove(&txn))),
            Ok(Change::Open(txns)) => self.readers.extend((txns.start().0..=txns.end().0).take(PAGE).map(TxnId)),
            Ok(Change::Abort(txn)) => _ = self.readers.remove(&txn),
            Ok(Change::Allocate { ids, .. }) => ids.iter().for_each(|(txn, _)| _ = self.readers.remove(txn)),
            _ => self.readers.clear(),
        }
        None
    }
}

/// The events that follow `after` without a gap. `None` if the first of them has been cleaned away.
pub async fn next_events(source: &Metastore, after: EventId, limit: usize) -> Result<Option<Page>> {
    let Page { mut events, is_last } = source.events_after(after, limit).await?;
    let dense = events.iter().zip(after.0 + 1..).take_while(|(event, id)| event.event_id.0 == *id).count();
    let has_gap = dense < events.len();
    events.truncate(dense);
    Ok((dense > 0 || !has_gap).then_some(Page { events, is_last: is_last && !has_gap }))
}
