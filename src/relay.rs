//! Publishes a source's events to Kafka. It keeps no state: the topic says where to go on.

use std::sync::Arc;
use std::time::Duration;

use hivereplay_events::record::{self, Heartbeat, Record};
use hivereplay_events::{Event, EventId};
use tokio::time::{Instant, sleep, timeout};

use crate::clock::Clock;
use crate::error::{Result, ServiceError};
use crate::feed::{Feed, PAGE};
use crate::health::Reporter;
use crate::kafka::Topic;
use crate::metastore::{Metastore, Page};

/// An event often means that more are coming, so polls are quick for a while after one.
const BUSY_POLL: Duration = Duration::from_millis(20);
const BUSY_FOR: Duration = Duration::from_secs(3);
const IDLE_POLL: Duration = Duration::from_millis(100);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// How many of the topic's last records are read to find the last event published.
const TAIL_RECORDS: i64 = 50;
const TAIL_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Relay {
    source: Metastore,
    topic: Arc<dyn Topic>,
    clock: Arc<dyn Clock>,
    feed: Feed,
    published: EventId,
    /// Of the event `published`, which is read again at each poll: a source restored from a backup reuses ids.
    fingerprint: Option<u32>,
    /// When a poll last found nothing after `published`.
    drained_at: Option<i64>,
    heartbeat_due: Instant,
}

pub async fn run(source: Metastore, topic: Arc<dyn Topic>, clock: Arc<dyn Clock>, mut reporter: Reporter) {
    let (published, fingerprint) = reporter.persist(|| resume_point(&source, &*topic)).await;
    tracing::info!(after_event = published.0, "relay started");
    let feed = Feed::new(source.clone());
    let mut relay =
        Relay { source, topic, clock, feed, published, fingerprint, drained_at: None, heartbeat_due: Instant::now() };
    let mut busy_until = Instant::now() + BUSY_FOR;
    loop {
        match relay.poll().await {
            Ok((count, is_drained)) => {
                reporter.clear();
                if count > 0 {
                    busy_until = Instant::now() + BUSY_FOR;
                }
                if is_drained {
                    sleep(if Instant::now() < busy_until { BUSY_POLL } else { IDLE_POLL }).await;
                }
            }
            Err(error) => reporter.back_off(&error).await,
        }
    }
}

/// The last event on the topic. If there is none, consumers fetch what came before from the source.
async fn resume_point(source: &Metastore, topic: &dyn Topic) -> Result<(EventId, Option<u32>)> {
    let offsets = topic.offsets().await?;
    let mut published = Vec::new();
    if !offsets.is_empty() {
        let mut tail = topic.subscribe(offsets.start.max(offsets.end - TAIL_RECORDS)).await?;
        // A compacted or transactional topic may have no record at its last offset.
        while let Ok(batch) = timeout(TAIL_TIMEOUT, tail.receive()).await {
            let batch = batch?;
            published.extend(batch.iter().filter_map(|received| match Record::decode(&received.value).ok()? {
                Record::Event(event) => {
                    // A bare event is from another producer, who may have encoded its message anew.
                    let is_relayed = event.not_before.is_some() || event.writes.is_some();
                    Some((event.id(), is_relayed.then(|| event.notification.fingerprint())))
                }
                Record::Heartbeat(heartbeat) => Some((heartbeat.published_through, heartbeat.fingerprint)),
                Record::Part(part) => Some((part.event_id.previous(), None)),
            }));
            if batch.last().is_some_and(|received| received.offset + 1 >= offsets.end) {
                break;
            }
        }
    }
    let newest = source.newest_event_id().await?;
    // A relay's own word counts even beyond the source's newest event, so that the first poll notices the restore.
    let credible =
        published.into_iter().filter(|(id, fingerprint)| id.0 >= 0 && (*id <= newest || fingerprint.is_some()));
    Ok(credible.max().unwrap_or((newest, None)))
}

impl Relay {
    /// Returns how many events it published, and whether those were all.
    async fn poll(&mut self) -> Result<(usize, bool)> {
        let asked_at = self.clock.now().millis;
        let Page { events: mut page, is_last } = self.source.events_after(self.published.previous(), PAGE).await?;
        if page.first().is_some_and(|first| first.event_id == self.published) {
            let again = page.remove(0).fingerprint();
            if *self.fingerprint.get_or_insert(again) != again {
                return Err(self.diverged());
            }
        }
        let not_before = self.drained_at;
        let mut events: Vec<_> =
            page.into_iter().map(|notification| Event { notification, writes: None, not_before }).collect();
        self.feed.complete(&mut events).await?;

        let mut values: Vec<String> = events.iter().flat_map(record::encode_event).collect();
        let published_through = events.last().map_or(self.published, Event::id);
        let fingerprint = events.last().map(|event| event.notification.fingerprint()).or(self.fingerprint);
        if Instant::now() >= self.heartbeat_due {
            let newest_event_id = self.source.newest_event_id().await?;
            if newest_event_id < published_through {
                return Err(self.diverged());
            }
            values.push(record::encode_heartbeat(Heartbeat { published_through, newest_event_id, fingerprint }));
            self.heartbeat_due = Instant::now() + HEARTBEAT_INTERVAL;
        }
        if !values.is_empty() {
            self.topic.publish(&values).await.inspect_err(|_| self.heartbeat_due = Instant::now())?;
        }

        (self.published, self.fingerprint) = (published_through, fingerprint);
        if is_last {
            self.drained_at = Some(asked_at);
        }
        Ok((events.len(), is_last))
    }

    fn diverged(&mut self) -> ServiceError {
        self.heartbeat_due = Instant::now();
        self.source.service().refused(format!(
            "event {} is no longer the one that was published, as after a restore from backup; \
             see \"Diverged\" in the operating guide",
            self.published
        ))
    }
}
