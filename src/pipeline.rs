//! Wires the stages together, over whatever parts it is given, and stops them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info_span};

use crate::clock::{Clock, SystemClock, date_time};
use crate::config::{Cluster, Config, Events, Name};
use crate::error::Result;
use crate::health::Health;
use crate::kafka::{KafkaTopic, Topic};
use crate::log::{EventLog, SegmentedLog, SledStore, StateDir, StateStore};
use crate::metastore::{Metastore, TcpTransport};
use crate::policy::Policy;
use crate::source::Source;
use crate::status::{Board, Metrics, SourceStatus, Status};
use crate::storage::{ClusterStorage, Storage};
use crate::{ingest, relay};

/// How long a policy gets to finish its batch. One that is cut off finishes it at the next start.
const STOP_GRACE: Duration = Duration::from_secs(5);
const METRICS_UPKEEP: Duration = Duration::from_secs(5);

/// Everything that the pipeline touches outside itself.
pub trait Parts {
    fn clock(&self) -> Arc<dyn Clock>;
    fn metastore(&self, name: &Name, cluster: &Cluster) -> Metastore;
    fn storage(&self, name: &Name, cluster: &Cluster) -> Arc<dyn Storage>;
    fn topic(&self, name: &Name, events: &Events) -> Arc<dyn Topic>;
    fn log(&self, source: &Name) -> Result<Arc<dyn EventLog>>;
    fn source_store(&self, source: &Name) -> Arc<dyn StateStore>;
    fn policy_store(&self, policy: &Name) -> Arc<dyn StateStore>;
}

pub struct RealParts<'a> {
    pub config: &'a Config,
    pub directory: Arc<StateDir>,
}

pub fn real_metastore(name: &Name, cluster: &Cluster) -> Metastore {
    Metastore::new(name, Arc::new(TcpTransport::new(cluster.metastore.iter().map(ToString::to_string).collect())))
}

pub fn real_topic(name: &Name, events: &Events) -> Arc<dyn Topic> {
    let brokers: Vec<String> = events.brokers.iter().map(ToString::to_string).collect();
    Arc::new(KafkaTopic::new(name, &brokers, events.topic.get_ref()))
}

impl Parts for RealParts<'_> {
    fn clock(&self) -> Arc<dyn Clock> {
        Arc::new(SystemClock)
    }

    fn metastore(&self, name: &Name, cluster: &Cluster) -> Metastore {
        real_metastore(name, cluster)
    }

    fn storage(&self, name: &Name, cluster: &Cluster) -> Arc<dyn Storage> {
        Arc::new(ClusterStorage::new(name, cluster.hadoop_conf_dir.as_ref().map(|folder| folder.get_ref().as_path())))
    }

    fn topic(&self, name: &Name, events: &Events) -> Arc<dyn Topic> {
        real_topic(name, events)
    }

    fn log(&self, source: &Name) -> Result<Arc<dyn EventLog>> {
        Ok(Arc::new(SegmentedLog::open(&self.directory, source, self.config.log)?))
    }

    fn source_store(&self, source: &Name) -> Arc<dyn StateStore> {
        Arc::new(SledStore::of_source(&self.directory, source))
    }

    fn policy_store(&self, policy: &Name) -> Arc<dyn StateStore> {
        Arc::new(SledStore::of_policy(&self.directory, policy))
    }
}

/// What can be seen of a pipeline from outside.
pub struct Observer {
    pub sources: Vec<Arc<Source>>,
    pub policies: Vec<Arc<Board>>,
    pub metrics: Metrics,
    clock: Arc<dyn Clock>,
    health: Health,
}

impl Observer {
    pub fn status(&self) -> Status {
        let source_status = |source: &Arc<Source>| SourceStatus {
            name: source.name.clone(),
            newest_event_id: source.newest().map(|id| id.0),
            logged_event_id: source.logged().map(|id| id.0),
            rejected_records: source.rejects.count(),
        };
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            now: date_time(self.clock.now().millis),
            policies: self.policies.iter().map(|board| board.status()).collect(),
            sources: self.sources.iter().map(source_status).collect(),
            problems: self.health.problems(),
        }
    }
}

/// Dropping it ends every stage on the spot, as a crash would.
pub struct Pipeline {
    pub observer: Arc<Observer>,
    intake: JoinSet<()>,
    policies: JoinSet<()>,
    stop: CancellationToken,
}

impl Pipeline {
    /// Returns once the state directory is read. It waits for no cluster.
    pub async fn start(config: &Config, parts: &impl Parts) -> Result<Self> {
        let (clock, metrics) = (parts.clock(), Metrics::default());
        let health = Health::new(clock.clone());
        let connect = |(name, cluster)| (name, (parts.metastore(name, cluster), parts.storage(name, cluster)));
        let clusters: BTreeMap<&Name, _> = config.clusters.iter().map(connect).collect();
        let mut sources = BTreeMap::new();
        for (name, ..) in config.sources() {
            let (metastore, storage) = clusters[name].clone();
            let source = Source::open(name, metastore, storage, parts.log(name)?, parts.source_store(name)).await?;
            sources.insert(name, Arc::new(source));
        }
        // Every policy's cursor is known before ingest starts to trim the log.
        let mut opened = Vec::new();
        for policy in &config.policies {
            let (name, source) = (policy.name.get_ref(), sources[policy.source.get_ref()].clone());
            let board =
                Arc::new(Board::new(policy.clone(), source, clock.clone(), health.clone(), metrics.latency_of(name)));
            let (target, storage) = clusters[policy.target.get_ref()].clone();
            opened.push((board.clone(), Policy::open(board, target, storage, parts.policy_store(name)).await?));
        }

        let (mut intake, mut policies, stop) = (JoinSet::new(), JoinSet::new(), CancellationToken::new());
        for (name, _, events) in config.sources() {
            let (source, topic, span) =
                (&sources[name], parts.topic(name, events), info_span!("capture", source = &**name));
            let reporter = |job| health.reporter(source.task(job));
            intake.spawn(source.clone().watch(clock.clone(), health.clone()).instrument(span.clone()));
            intake.spawn(ingest::run(source.clone(), topic.clone(), reporter("ingest")).instrument(span.clone()));
            if events.relay {
                intake.spawn(
                    relay::run(source.metastore.clone(), topic, clock.clone(), reporter("relay")).instrument(span),
                );
            }
        }
        let boards = opened.iter().map(|(board, _)| board.clone()).collect();
        for (board, policy) in opened {
            policies.spawn(policy.run(stop.clone()).instrument(info_span!("replay", policy = board.name())));
        }
        let observer =
            Arc::new(Observer { sources: sources.into_values().collect(), policies: boards, metrics, clock, health });
        let observed = observer.clone();
        intake.spawn(async move {
            loop {
                tokio::time::sleep(METRICS_UPKEEP).await;
                observed.metrics.run_upkeep();
            }
        });
        Ok(Self { observer, intake, policies, stop })
    }

    /// Waits for `until`. A stage's panic goes on from here: a replicator with a broken invariant must not carry on.
    pub async fn supervise<T>(&mut self, until: impl Future<Output = T>) -> T {
        let mut until = std::pin::pin!(until);
        loop {
            tokio::select! {
                biased;
                Some(ended) = self.intake.join_next() => crate::joined(ended),
                Some(ended) = self.policies.join_next() => crate::joined(ended),
                outcome = &mut until => return outcome,
            }
        }
    }

    /// Supervises until `until` is ready, and then stops cleanly.
    pub async fn run_until<T>(mut self, until: impl Future<Output = T>) -> T {
        let outcome = self.supervise(until).await;
        self.stop.cancel();
        self.intake.shutdown().await;
        tokio::time::timeout(STOP_GRACE, self.policies.join_all()).await.ok();
        outcome
    }
}
