//! What the planner remembers between batches. These are stored types.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;

use hivereplay_events::objects::{Accuracy, ColumnStatistics, Partition, Table};
use hivereplay_events::{EventId, TableName, TxnId, WriteId};
use serde::{Deserialize, Serialize};

use super::Route;

/// Tables and transactions go by their names and ids on the source.
#[derive(Debug, Clone, Default)]
pub struct State {
    pub position: Position,
    pub tables: Tracked<TableName, TableState>,
    /// Those that have a write id for a table of the policy, until they end on both sides.
    pub txns: Tracked<TxnId, Txn>,
}

impl State {
    pub fn holds(&self) -> impl Iterator<Item = (&TableName, &Hold)> {
        self.tables.iter().filter_map(|(name, state)| Some((name, state.hold.as_ref()?)))
    }

    pub fn knows_tables_of(&self, database: &str) -> bool {
        self.tables.range(TableName::new(database, "")..).next().is_some_and(|(name, _)| name.database == database)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// The last event planned.
    pub cursor: EventId,
    pub newest_txn: TxnId,
    /// How many transactions were made up to fill write ids. They take negative ids, which no source uses.
    pub fillers: i64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TableState {
    /// Set once the target's name and folder are ours.
    pub route: Option<Arc<Route>>,
    pub hold: Option<Hold>,
    pub source_highest: WriteId,
    pub target_highest: WriteId,
    /// The first allocation seen. Of any lower id we do not know the transaction.
    pub first_seen: Option<WriteId>,
    /// The newest transaction when a write last ended. Those up to it may not have seen that write.
    pub concurrent_through: TxnId,
    /// Partitions whose row count is from an aborted write, or from an outdated ANALYZE. Later writes add to that count.
    pub miscounted: BTreeSet<String>,
    /// By partition, the columns that were once without values. Hive keeps their old bounds, and later writes add to those.
    pub stale_bounds: BTreeMap<String, BTreeSet<String>>,
}

/// In rising order of how much it takes to end the hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum HoldKind {
    /// Waits for its first snapshot.
    Bootstrap,
    /// A new snapshot will mend it.
    Failed,
    Unsupported,
    /// Its data cannot be carried at all. It is counted apart, and does not hold the RPO back.
    Unprotected,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub kind: HoldKind,
    pub reason: String,
    /// No earlier event of the table is missing on the target.
    pub since: EventId,
    /// Tables that share an unapplied transaction with this one, and so must catch up together with it.
    pub partners: BTreeSet<TableName>,
    /// Unapplied truncates. One that deletes files leaves nothing for a snapshot to find.
    pub truncated: BTreeMap<String, WriteId>,
    /// Some write ids read as committed on the target without their files, so a snapshot would not add those.
    pub has_gaps: bool,
}

impl Hold {
    /// The `since` of a table that the target does not have at all.
    pub const ALWAYS: EventId = EventId(0);

    pub fn heals(&self) -> bool {
        self.kind <= HoldKind::Failed && !self.has_gaps
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Txn {
    pub open_on_target: bool,
    /// Set if it committed on the source while one of its tables was held. It stays open on the target: once aborted
    /// there, its write ids would soon read as committed.
    pub stranded_at: Option<EventId>,
    pub writes: BTreeMap<TableName, OpenWrite>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OpenWrite {
    pub id: WriteId,
    pub truncated: Vec<String>,
    /// Whether no other write of the table ran beside it. Only then are its statistics exact.
    pub alone: bool,
    /// What it reported, by partition; an empty name stands for the table.
    pub statistics: BTreeMap<String, Statistics>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Statistics {
    pub image: Option<Image>,
    pub columns: Option<ColumnStatistics>,
    pub accuracy: Accuracy,
}

/// An object as the target is to have it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Image {
    Table(Table),
    Partition(Partition),
}

/// A map that knows which entries have changed, so that a checkpoint writes only those.
#[derive(Debug, Clone)]
pub struct Tracked<K, V> {
    entries: BTreeMap<K, V>,
    changed: BTreeSet<K>,
}

impl<K, V> Default for Tracked<K, V> {
    fn default() -> Self {
        BTreeMap::new().into()
    }
}

impl<K, V> From<BTreeMap<K, V>> for Tracked<K, V> {
    fn from(entries: BTreeMap<K, V>) -> Self {
        Self { entries, changed: BTreeSet::new() }
    }
}

impl<K, V> Deref for Tracked<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.entries
    }
}

impl<K: Ord + Clone, V: Default> Tracked<K, V> {
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.entries.get_mut(key).inspect(|_| _ = self.changed.insert(key.clone()))
    }

    pub fn entry(&mut self, key: &K) -> &mut V {
        self.changed.insert(key.clone());
        self.entries.entry(key.clone()).or_default()
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.entries.remove(key).inspect(|_| _ = self.changed.insert(key.clone()))
    }

    pub fn changes(&self) -> impl Iterator<Item = (&K, Option<&V>)> {
        self.changed.iter().map(|key| (key, self.entries.get(key)))
    }

    pub fn mark_saved(&mut self) {
        self.changed.clear();
    }
}
