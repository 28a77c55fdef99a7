//! What the planner asks of the target. Steps are journalled, so these are stored types.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use hivereplay_events::objects::{ColumnStatistics, Database, Partition, Table};
use hivereplay_events::{EventId, TableName, TxnId, WriteId};
use serde::{Deserialize, Serialize};

use super::{Hold, Route};

/// Steps to be run in order. Only files may be copied ahead.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    /// The last event that earlier batches covered.
    pub after: EventId,
    pub steps: VecDeque<Step>,
    /// The holds that these steps end. They come back if a step fails.
    pub healed: Vec<(TableName, Hold)>,
    /// The commits whose files are whole and checked on the target.
    pub placed: BTreeSet<TxnId>,
}

/// Transactions go by their ids on the source.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Step {
    /// Creates or updates a database, and marks it as ours.
    Database(Database),
    Open(Vec<TxnId>),
    Commit(Arc<Commit>),
    Abort(TxnId),
    Table(Arc<Route>, TableStep),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum TableStep {
    /// Checks that neither the name nor the folder is taken. That also proves that the folder is not the source's.
    Claim,
    Create(Table),
    Alter(Table, WriteId),
    AddPartitions(Vec<Partition>),
    AlterPartitions(Vec<Partition>, WriteId),
    /// Stops the named partitions, or with an empty name the table, from vouching for their statistics.
    DistrustStatistics(Vec<String>, WriteId),
    ColumnStatistics(Vec<ColumnStatistics>, WriteId),
    Allocate(Allocation),
    /// Makes the first write ids of a new table read as committed.
    Seed(WriteId),
    /// Gives staged folders their real names: pairs of paths below the table's folder.
    Install(Vec<(String, String)>),
    /// Removes whatever was copied for these writes, which stay uncommitted. The second value is the highest write id
    /// that we allocated: one above it that the target has dealt out is someone else's.
    Discard(Vec<WriteId>, WriteId),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Allocation {
    /// The table's highest write id before this step. If the target has another, someone else wrote there.
    pub after: WriteId,
    /// Consecutive write ids. If the first does not follow `after`, all below it read as committed at once.
    pub ids: Vec<(TxnId, WriteId)>,
    /// The transaction may have an older id for this table, which it gives up.
    pub reallocate: bool,
}

impl Allocation {
    /// Takes out the first `count` ids, which the target has allocated.
    pub fn advance(&mut self, count: usize) {
        self.after = self.ids.drain(..count).next_back().map_or(self.after, |(_, id)| id);
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub txn: TxnId,
    /// `None` for a commit that only serves to bring a table up to a snapshot.
    pub origin: Option<Origin>,
    pub writes: Vec<Write>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub event: EventId,
    /// Milliseconds since the epoch, on the source's clock.
    pub committed_at: i64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Write {
    pub route: Arc<Route>,
    pub id: WriteId,
    /// Paths below the table's folder, or `None` if only a listing can tell.
    pub files: Option<Vec<String>>,
    /// If its files are unknown: the partitions that it added or altered, as Hive does with each that it writes to.
    pub touched: Vec<String>,
    /// The partitions that it empties; an empty name stands for a table without any.
    pub truncated: Vec<String>,
    /// Readers take a base as committed once no *lower* write id is open. On the source a lock keeps them out.
    pub is_lowest_open: bool,
}

impl Commit {
    pub fn has_files_to_place(&self) -> bool {
        self.writes.iter().any(|write| write.reads_source() || !write.truncated.is_empty())
    }
}

impl Write {
    pub fn reads_source(&self) -> bool {
        self.files.as_ref().is_none_or(|files| !files.is_empty())
    }

    /// A write whose files are in place already.
    pub fn in_place(route: Arc<Route>, id: WriteId) -> Self {
        Self { route, id, files: Some(Vec::new()), touched: Vec::new(), truncated: Vec::new(), is_lowest_open: false }
    }
}

/// A table for which a batch cannot go on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rejection {
    pub table: TableName,
    pub reason: String,
}
