//! A policy's durable state: who it is, what the planner knows, and the batch that is under way.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Result, Service};
use crate::log::{Edit, StateStore, codec};
use crate::plan::{Batch, State, Tracked};

const IDENTITY: &str = "identity";
const POSITION: &str = "position";
const PROGRESS: &str = "progress";
const BATCH: &str = "batch";
const STEPS_LEFT: &str = "steps-left";
const TABLE: &str = "table/";
const TXN: &str = "txn/";

/// Fixed when a policy first starts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub policy: String,
    /// Tells this state directory from any other that has a policy of the same name.
    pub instance: String,
    pub epoch: u32,
    /// The name under which the target knows our transactions.
    pub replay_name: String,
    pub source: String,
    pub target: String,
}

/// What is reported across a restart.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// The selection of tables for which the source was last searched.
    pub selection: String,
    /// Milliseconds since the epoch.
    pub replicated_through: Option<i64>,
    pub last_write: Option<LastWrite>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastWrite {
    pub txn: i64,
    pub tables: Vec<String>,
    pub source_millis: i64,
    pub target_millis: i64,
}

pub struct Saved {
    pub identity: Identity,
    pub state: State,
    pub progress: Progress,
    /// The steps not known to be done. Any run of them from the start may be.
    pub unfinished: Option<Batch>,
}

pub struct Journal {
    store: Arc<dyn StateStore>,
    service: Service,
}

fn put(key: &str, value: &impl Serialize) -> Edit {
    (key.to_owned(), Some(codec::encode(value)))
}

impl Journal {
    pub fn new(policy: &str, store: Arc<dyn StateStore>) -> Self {
        Self { store, service: Service::new("state of", policy) }
    }

    /// `None` for a policy that has never started.
    pub async fn load(&self) -> Result<Option<Saved>> {
        let Some(identity) = self.read(IDENTITY).await?.pop() else { return Ok(None) };
        let missing = |key: &str| self.service.refused(format!("it is damaged: `{key}` is missing"));
        let mut unfinished: Option<Batch> = self.read(BATCH).await?.pop();
        if let Some(batch) = &mut unfinished {
            let left: usize;
            (left, batch.placed) = self.read(STEPS_LEFT).await?.pop().ok_or_else(|| missing(STEPS_LEFT))?;
            batch.steps.drain(..batch.steps.len().saturating_sub(left));
        }
        let state = State {
            position: self.read(POSITION).await?.pop().ok_or_else(|| missing(POSITION))?,
            tables: BTreeMap::from_iter(self.read(TABLE).await?).into(),
            txns: BTreeMap::from_iter(self.read(TXN).await?).into(),
        };
        let progress = self.read(PROGRESS).await?.pop().ok_or_else(|| missing(PROGRESS))?;
        Ok(Some(Saved { identity, state, progress, unfinished }))
    }

    async fn read<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<T>> {
        let entries = self.store.load(prefix).await?;
        entries.iter().map(|(_, bytes)| codec::decode(bytes).map_err(|error| self.service.refused(error))).collect()
    }

    /// Stores the planner's state together with the steps that the target must still take to match it.
    pub async fn save(
        &self,
        identity: &Identity,
        state: &mut State,
        progress: &Progress,
        batch: Option<&Batch>,
    ) -> Result<()> {
        let mut edits = vec![put(IDENTITY, identity), put(POSITION, &state.position), put(PROGRESS, progress)];
        edits.push((BATCH.into(), batch.map(codec::encode)));
        edits.push((STEPS_LEFT.into(), batch.map(remainder)));
        edits.extend(changes(TABLE, &state.tables).chain(changes(TXN, &state.txns)));
        self.store.save(edits).await?;
        state.tables.mark_saved();
        state.txns.mark_saved();
        Ok(())
    }

    /// Records how far the stored batch has come: `batch` is what is left of it.
    pub async fn confirm(&self, batch: &Batch) -> Result<()> {
        self.store.save(vec![(STEPS_LEFT.into(), Some(remainder(batch)))]).await
    }
}

fn remainder(batch: &Batch) -> Vec<u8> {
    codec::encode(&(batch.steps.len(), &batch.placed))
}

fn changes<K, V>(prefix: &str, map: &Tracked<K, V>) -> impl Iterator<Item = Edit>
where
    K: Ord + Clone + Serialize,
    V: Default + Serialize,
{
    let name = |key: &K| serde_json::to_string(key).expect("keys are names and numbers");
    map.changes()
        .map(move |(key, value)| (format!("{prefix}{}", name(key)), value.map(|value| codec::encode(&(key, value)))))
}
