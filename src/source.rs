//! A source cluster as its policies share it, and the watch on its metastore that gives the RPO its evidence.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hivereplay_events::{EventId, Notification};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};

use crate::clock::{Clock, Moment};
use crate::error::{Result, Service};
use crate::health::Health;
use crate::ingest::Rejects;
use crate::log::{EventLog, StateStore, codec};
use crate::metastore::Metastore;
use crate::rpo::Evidence;
use crate::storage::ReadStorage;

/// An idle source's RPO saws between nothing and this.
const WATCH_INTERVAL: Duration = Duration::from_millis(500);
/// How long the log may stand still behind the source before the relay is blamed.
const RELAY_PATIENCE: Duration = Duration::from_secs(5);
const LISTENER_INTERVAL: Duration = Duration::from_secs(5);
const DIVERGED_KEY: &str = "diverged";

pub struct Source {
    pub name: String,
    pub metastore: Metastore,
    pub storage: Arc<dyn ReadStorage>,
    pub log: Arc<dyn EventLog>,
    pub rejects: Rejects,
    store: Arc<dyn StateStore>,
    knowledge: watch::Sender<Knowledge>,
    /// Each policy's last durably applied event.
    cursors: Mutex<BTreeMap<String, EventId>>,
    sample_now: Notify,
}

#[derive(Default)]
pub struct Knowledge {
    evidence: Evidence,
    divergence: Option<String>,
}

impl Source {
    pub async fn open(
        name: &str,
        metastore: Metastore,
        storage: Arc<dyn ReadStorage>,
        log: Arc<dyn EventLog>,
        store: Arc<dyn StateStore>,
    ) -> Result<Self> {
        let divergence = store.load(DIVERGED_KEY).await?.pop().map(|(_, bytes)| codec::decode(&bytes));
        let divergence = divergence.transpose().map_err(|error| Service::new("state of", name).refused(error))?;
        Ok(Self {
            name: name.to_owned(),
            metastore,
            storage,
            log,
            rejects: Rejects::open(name, store.clone()).await?,
            store,
            knowledge: watch::Sender::new(Knowledge { evidence: Evidence::default(), divergence }),
            cursors: Mutex::default(),
            sample_now: Notify::new(),
        })
    }

    pub fn logged(&self) -> Option<EventId> {
        self.log.span().borrow().map(|span| span.head)
    }

    pub fn newest(&self) -> Option<EventId> {
        self.knowledge.borrow().evidence.newest().max(self.logged())
    }

    pub fn replicated_through(&self, applied: EventId) -> Option<Moment> {
        self.knowledge.borrow().evidence.replicated_through(applied)
    }

    /// Why the source's history is no longer the log's. It lasts until an operator acts.
    pub fn divergence(&self) -> Option<String> {
        self.knowledge.borrow().divergence.clone()
    }

    /// Waits until the source has been seen to agree with the log; for ever if it has diverged.
    pub async fn until_trusted(&self) {
        let trusted = |knowledge: &Knowledge| knowledge.evidence.newest().is_some() && knowledge.divergence.is_none();
        self.knowledge.subscribe().wait_for(trusted).await.expect("the sender is in `self`");
    }

    /// Asks for a sample at once, and gives a way to hear of each.
    pub fn request_sample(&self) -> watch::Receiver<Knowledge> {
        let samples = self.knowledge.subscribe();
        self.sample_now.notify_one();
        samples
    }

    pub fn set_cursor(&self, policy: &str, applied: EventId) {
        self.cursors.lock().unwrap().insert(policy.to_owned(), applied);
    }

    /// The last event that no policy needs again.
    pub fn consumed(&self) -> EventId {
        self.cursors.lock().unwrap().values().copied().min().unwrap_or(EventId(i64::MAX))
    }

    pub fn task(&self, job: &str) -> String {
        format!("{job} {}", self.name)
    }

    pub async fn watch(self: Arc<Self>, clock: Arc<dyn Clock>, health: Health) {
        let (mut reporter, mut stall) = (health.reporter(self.task("watch")), health.reporter(self.task("delivery")));
        let (mut anchor, mut listener_due) = (None, Instant::now());
        let mut moved = (self.logged(), Instant::now());
        while self.divergence().is_none() {
            let sample = async {
                if Instant::now() >= listener_due {
                    self.metastore.check_listener().await?;
                    listener_due = Instant::now() + LISTENER_INTERVAL;
                }
                self.sample(&*clock, &mut anchor).await
            };
            if let Err(error) = sample.await {
                // It may come back with other settings.
                listener_due = Instant::now();
                reporter.back_off(&error).await;
                continue;
            }
            reporter.clear();
            let explained = ["ingest", "relay"].iter().any(|job| health.problem_of(&self.task(job)).is_some());
            if explained || self.logged() != moved.0 || self.logged() == self.newest() {
                moved = (self.logged(), Instant::now());
                stall.clear();
            } else if moved.1.elapsed() > RELAY_PATIENCE {
                let message = "the source has events that do not arrive through Kafka; check that a relay is running";
                stall.report(&Service::new("relay", &self.name).unreachable(message));
            }
            timeout(WATCH_INTERVAL, self.sample_now.notified()).await.ok();
        }
        stall.clear();
    }

    /// Takes one sample, if the source still holds the history that the log does. `anchor` is an event that both were
    /// seen to have.
    async fn sample(&self, clock: &dyn Clock, anchor: &mut Option<Notification>) -> Result<()> {
        let (asked_at, span) = (clock.now(), *self.log.span().borrow());
        let newest = self.metastore.newest_event_id().await?;
        let head = match span.filter(|span| span.head > span.start) {
            Some(span) if anchor.as_ref().is_none_or(|anchor| anchor.event_id != span.head) => {
                self.log.read(span.head.previous(), 1).await?.pop().map(|event| event.notification)
            }
            _ => None,
        };
        let mut divergence = span.filter(|span| newest < span.head).map(|span| {
            format!("the source's newest event is {newest}, but the log already holds event {}", span.head)
        });
        for logged in anchor.iter().chain(&head) {
            if self.metastore.event(logged.event_id).await?.is_some_and(|theirs| !theirs.is_same_event(logged)) {
                divergence = Some(format!("the source's event {} is not the one in the log", logged.event_id));
            }
        }
        if let Some(finding) = divergence {
            let reason = format!("{finding}, as after a restore from backup; see \"Diverged\" in the operating guide");
            tracing::error!(source = self.name, reason, "the source has diverged; its policies stop");
            self.knowledge.send_modify(|knowledge| knowledge.divergence = Some(reason.clone()));
            return self.store.save(vec![(DIVERGED_KEY.into(), Some(codec::encode(&reason)))]).await;
        }
        *anchor = head.or(anchor.take());
        self.knowledge.send_modify(|knowledge| knowledge.evidence.record(asked_at, newest));
        Ok(())
    }
}
