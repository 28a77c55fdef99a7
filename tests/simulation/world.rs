//! One seed's run: the parts, a daemon that is restarted whenever it crashes, and the workload.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hivereplay::clock::Clock;
use hivereplay::config::{Cluster, Config, Events, Name};
use hivereplay::embedded::MemoryMetastore;
use hivereplay::embedded::writer::Writer;
use hivereplay::error::Result;
use hivereplay::kafka::Topic;
use hivereplay::log::{EventLog, StateStore};
use hivereplay::metastore::{Metastore, Transport};
use hivereplay::pipeline::{Parts, Pipeline};
use hivereplay::status::PolicyState;
use hivereplay::storage::{Location, Storage};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use crate::bugs::{Bug, plant};
use crate::faults::{Faults, Faulty};
use crate::judge::{Judge, at_once};
use crate::memory::{Files, Log, Records, SimulatedClock, Store};
use crate::workload::{DATABASES, Workload, compact, tables};

const ACTIONS: usize = 45;

#[derive(Debug, Default)]
pub struct Tally {
    pub commits: usize,
    pub readings: usize,
    pub readings_with_holds: usize,
    pub crashes: BTreeMap<String, usize>,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.commits += other.commits;
        self.readings += other.readings;
        self.readings_with_holds += other.readings_with_holds;
        other.crashes.into_iter().for_each(|(place, count)| *self.crashes.entry(place).or_default() += count);
    }
}

struct Side {
    memory: Arc<MemoryMetastore>,
    files: Arc<Files>,
    writer: Writer,
}

impl Side {
    fn new(name: &str, clock: Arc<dyn Clock>) -> Self {
        let (root, files) = (Location::parse(&format!("hdfs://{name}/warehouse")).unwrap(), Arc::new(Files::default()));
        let memory = Arc::new(MemoryMetastore::new(root.clone(), files.clone(), clock));
        let writer = Writer { metastore: Metastore::new(name, memory.clone()), storage: files.clone(), root };
        Self { memory, files, writer }
    }
}

struct World {
    clock: Arc<dyn Clock>,
    source: Side,
    target: Side,
    topic: Arc<dyn Topic>,
    log: Arc<dyn EventLog>,
    source_store: Arc<dyn StateStore>,
    policy_store: Arc<dyn StateStore>,
    faults: Arc<Faults>,
    judge: Arc<Judge>,
    bug: Option<Bug>,
}

impl World {
    fn faulty<T: ?Sized>(&self, inner: Arc<T>, judged: bool) -> Arc<Faulty<T>> {
        Arc::new(Faulty { inner, faults: self.faults.clone(), judge: judged.then(|| self.judge.clone()) })
    }

    fn side(&self, name: &Name) -> (&Side, bool) {
        if &**name == "dr" { (&self.target, true) } else { (&self.source, false) }
    }
}

impl Parts for World {
    fn clock(&self) -> Arc<dyn Clock> {
        self.clock.clone()
    }

    fn metastore(&self, name: &Name, _: &Cluster) -> Metastore {
        let (side, judged) = self.side(name);
        let faulty: Arc<dyn Transport> = self.faulty::<dyn Transport>(side.memory.clone(), judged);
        Metastore::new(name, plant(self.bug, faulty))
    }

    fn storage(&self, name: &Name, _: &Cluster) -> Arc<dyn Storage> {
        let (side, judged) = self.side(name);
        plant::<dyn Storage>(self.bug, self.faulty::<dyn Storage>(side.files.clone(), judged))
    }

    fn topic(&self, _: &Name, _: &Events) -> Arc<dyn Topic> {
        self.faulty(self.topic.clone(), false)
    }

    fn log(&self, _: &Name) -> Result<Arc<dyn EventLog>> {
        Ok(self.faulty(self.log.clone(), false))
    }

    fn source_store(&self, _: &Name) -> Arc<dyn StateStore> {
        self.faulty(self.source_store.clone(), false)
    }

    fn policy_store(&self, _: &Name) -> Arc<dyn StateStore> {
        plant::<dyn StateStore>(self.bug, self.faulty(self.policy_store.clone(), false))
    }
}

fn config() -> Config {
    let [north, south] = DATABASES;
    let text = format!(
        r#"clusters.primary = {{ metastore = ["thrift://primary.invalid:1"], events = {{ brokers = ["kafka.invalid:1"], topic = "events" }} }}
           clusters.dr.metastore = ["thrift://dr.invalid:1"]
           policies = [{{ name = "all", source = "primary", target = "dr", databases = [{{ name = "{north}" }}, {{ name = "{south}" }}] }}]"#
    );
    Config::parse(&text, "simulation").unwrap()
}

/// Returns the first violation of a guarantee.
pub fn simulate(seed: u64, bug: Option<Bug>) -> Result<Tally, String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(run(seed, bug))
}

async fn run(seed: u64, bug: Option<Bug>) -> Result<Tally, String> {
    let mut rng = fastrand::Rng::with_seed(seed);
    // A calm seed starts from an empty warehouse, and the source never compacts.
    let calm = rng.bool();
    let clock: Arc<dyn Clock> = Arc::new(SimulatedClock(Instant::now()));
    let (source, target) = (Side::new("primary", clock.clone()), Side::new("dr", clock.clone()));
    let judge = Arc::new(Judge::new(target.writer.clone(), target.files.clone(), calm));
    let mut workload = Workload::new(rng.u64(..), source.writer.clone(), clock.clone(), judge.clone(), calm);
    let (crashes, mut crashed) = mpsc::unbounded_channel();
    let (failure_rate, crash_rate) = (rng.f64() * 0.04, rng.f64() * 0.02);
    let faults =
        Arc::new(Faults { rng: Mutex::new(rng.fork()), enabled: (!calm).into(), failure_rate, crash_rate, crashes });
    let (topic, log) = (Arc::new(Records::default()), Arc::new(Log::default()));
    let (source_store, policy_store) = (Arc::new(Store::default()), Arc::new(Store::default()));
    let world =
        World { clock, source, target, topic, log, source_store, policy_store, faults, judge: judge.clone(), bug };
    for _ in 0..if calm { 0 } else { rng.usize(0..25) } {
        at_once(workload.act());
    }

    let mut tally = Tally::default();
    let (config, mut downtime) = (config(), rng.fork());
    let daemon = async {
        loop {
            let mut pipeline = Pipeline::start(&config, &world).await.unwrap();
            judge.record.lock().unwrap().daemon = Some(pipeline.observer.clone());
            let place = pipeline.supervise(crashed.recv()).await.unwrap();
            drop(pipeline);
            tracing::warn!(place, "crash");
            *tally.crashes.entry(place).or_default() += 1;
            sleep(Duration::from_millis(downtime.u64(1..1500))).await;
        }
    };
    let outcome = tokio::select! {
        biased;
        () = daemon => unreachable!(),
        outcome = drive(&world, &mut workload, &mut rng, calm) => outcome,
    };
    tally.commits = judge.commits();
    let mut record = judge.record.lock().unwrap();
    // The daemon's parts refer back to the judge.
    record.daemon = None;
    (tally.readings, tally.readings_with_holds) = (record.readings, record.readings_with_holds);
    record.violation.take().map_or(outcome, Err).map(|()| tally)
}

async fn drive(world: &World, workload: &mut Workload, rng: &mut fastrand::Rng, calm: bool) -> Result<(), String> {
    let board = || world.judge.record.lock().unwrap().daemon.as_ref().unwrap().policies[0].clone();
    while calm && board().status().state != PolicyState::Replicating {
        sleep(Duration::from_millis(50)).await;
    }
    world.faults.enabled.store(true, Ordering::Relaxed);
    let pace = rng.choice([10, 60, 300]).unwrap();
    for _ in 0..ACTIONS {
        at_once(workload.act());
        sleep(Duration::from_millis(rng.u64(1..pace))).await;
        match rng.u8(0..12) {
            0 => at_once(compact(&world.target.writer, &rng.choice(tables()).unwrap())),
            1 | 2 => world.target.memory.forget_aborted(),
            _ => {}
        }
        world.judge.inspect("a pause");
    }
    at_once(workload.finish());
    sleep(Duration::from_millis(rng.u64(1..3000))).await;
    world.faults.enabled.store(false, Ordering::Relaxed);
    // Time for a last restart, and for the daemon to notice transactions that ended without an event.
    for _ in 0..4 {
        sleep(Duration::from_secs(3)).await;
        world.judge.inspect("the faults");
    }
    let board = board();
    if timeout(Duration::from_secs(90), board.until_caught_up()).await.is_err() {
        return Err(format!("it never caught up: {:?}", board.status()));
    }
    world.target.memory.forget_aborted();
    world.judge.check_convergence(&world.source.writer)
}
