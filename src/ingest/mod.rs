//! From Kafka into the event log, in order and without gaps.

mod order;
mod rejects;

use std::sync::Arc;
use std::time::Duration;

use hivereplay_events::{Event, EventId, record};
use tokio::time::Instant;

use crate::error::Result;
use crate::failpoint;
use crate::feed::{self, Feed};
use crate::health::Reporter;
use crate::kafka::Topic;
use crate::log::Span;
use crate::source::Source;
pub use order::Sequencer;
pub use rejects::{Rejected, Rejects};

/// How often the offset is stored while only heartbeats arrive.
const OFFSET_INTERVAL: Duration = Duration::from_secs(60);
const TRIM_INTERVAL: Duration = Duration::from_secs(1);

struct Ingest {
    source: Arc<Source>,
    topic: Arc<dyn Topic>,
    feed: Feed,
    reporter: Reporter,
    offset_due: Instant,
    trim_due: Instant,
}

pub async fn run(source: Arc<Source>, topic: Arc<dyn Topic>, reporter: Reporter) {
    // Events of a source that was restored from a backup must not join those from before.
    source.until_trusted().await;
    let (feed, now) = (Feed::new(source.metastore.clone()), Instant::now());
    let mut ingest = Ingest { source, topic, feed, reporter, offset_due: now + OFFSET_INTERVAL, trim_due: now };
    while let Err(error) = ingest.consume().await {
        ingest.reporter.back_off(&error).await;
    }
}

impl Ingest {
    /// Goes on from what is durable, so a failure at any point loses nothing. Returns when the source has diverged.
    async fn consume(&mut self) -> Result<()> {
        let span = self.start().await?;
        let mut sequencer = Sequencer::new(span.head, span.offset);
        let mut subscription = self.topic.subscribe(span.offset).await?;
        self.reporter.clear_if_about(self.topic.service());
        loop {
            self.make_room().await?;
            let mut rejected = Vec::new();
            for received in subscription.receive().await? {
                if let Err(error) = sequencer.accept(&received) {
                    rejected.push(Rejected {
                        offset: received.offset,
                        reason: error.to_string(),
                        payload: received.value,
                    });
                }
            }
            if self.source.divergence().is_some() {
                return Ok(());
            }
            self.append_ready(&mut sequencer).await?;
            if !rejected.is_empty() || sequencer.hole_end().is_some() {
                self.fill_holes(&mut sequencer, rejected).await?;
            }
            self.reporter.clear();
        }
    }

    /// A new log starts at the source's present, or where a policy that outlived the old one stands.
    async fn start(&mut self) -> Result<Span> {
        if let Some(span) = *self.source.log.span().borrow() {
            return Ok(span);
        }
        let offset = self.topic.offsets().await?.end;
        let head = self.source.metastore.newest_event_id().await?.min(self.source.consumed());
        self.source.log.append(head, &[], offset).await?;
        Ok(Span { start: head, head, offset })
    }

    async fn make_room(&mut self) -> Result<()> {
        if Instant::now() >= self.trim_due {
            self.source.log.trim(self.source.consumed()).await?;
            self.trim_due = Instant::now() + TRIM_INTERVAL;
        }
        Ok(())
    }

    async fn append_ready(&mut self, sequencer: &mut Sequencer) -> Result<()> {
        let after = sequencer.head();
        let mut events = sequencer.take_ready();
        if events.is_empty() && Instant::now() < self.offset_due {
            return Ok(());
        }
        if events.iter().any(|event| event.notification.is_commit() && event.writes.is_none()) {
            self.feed.complete(&mut events).await?;
        }
        failpoint::reach("before-append");
        self.source.log.append(after, &events, sequencer.safe_offset()).await?;
        failpoint::reach("after-append");
        self.offset_due = Instant::now() + OFFSET_INTERVAL;
        Ok(())
    }

    async fn fill_holes(&mut self, sequencer: &mut Sequencer, mut rejected: Vec<Rejected>) -> Result<()> {
        let source = self.source.clone();
        // An unreadable record is kept before anything else can fail, and its offset is never read again.
        let unreadable = !rejected.is_empty();
        if unreadable {
            source.rejects.keep(std::mem::take(&mut rejected)).await?;
            source.log.append(sequencer.head(), &[], sequencer.safe_offset()).await?;
        }
        let newest = self.reporter.persist(|| source.metastore.newest_event_id()).await;
        if unreadable {
            // It does not say which event it held.
            sequencer.expect_through(newest);
        }
        let reason = format!("the source's newest event is {newest}, so this one is not the source's");
        let foreign = sequencer.disown_after(newest).into_iter().map(|(offset, event)| Rejected {
            offset,
            reason: reason.clone(),
            payload: record::encode_whole(&event).into(),
        });
        rejected.extend(foreign);
        while let Some(end) = sequencer.hole_end() {
            self.make_room().await?;
            sequencer.fill(self.fetch(sequencer.head(), end).await?);
            self.append_ready(sequencer).await?;
        }
        if !rejected.is_empty() {
            source.rejects.keep(rejected).await?;
            source.log.append(sequencer.head(), &[], sequencer.safe_offset()).await?;
        }
        Ok(())
    }

    async fn fetch(&self, after: EventId, end: EventId) -> Result<Vec<Event>> {
        let limit = ((end.0 - after.0) as usize).min(feed::PAGE);
        let source = &self.source.metastore;
        let events = feed::next_events(source, after, limit).await?.map(|page| page.events).unwrap_or_default();
        if events.is_empty() {
            return Err(source.service().refused(format!(
                "event {} was cleaned from the source before it reached the log, so replay cannot go on; \
                 see \"Lost events\" in the operating guide",
                after.next()
            )));
        }
        tracing::info!(
            first = after.next().0,
            events = events.len(),
            "fetched events that Kafka lacks from the source"
        );
        Ok(events.into_iter().map(Event::bare).collect())
    }
}
