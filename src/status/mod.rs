//! The one description of a running daemon that the API, the CLI and the metrics all show.

mod board;
mod metrics;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

pub use self::metrics::Metrics;
use crate::health::Problem;
pub use board::{Board, Report};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub now: DateTime<Utc>,
    pub policies: Vec<PolicyStatus>,
    pub sources: Vec<SourceStatus>,
    /// The services that are failing now.
    pub problems: Vec<Problem>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PolicyState {
    Starting,
    Bootstrapping,
    Replicating,
    /// Some tables are held; the others replicate.
    Held,
    /// For a service that is failing.
    Waiting,
    /// It would have to overwrite what is not its own, or its definition has changed in a way that it cannot follow.
    Refused,
    /// Another writer owns the target.
    Fenced,
    Diverged,
}

impl std::fmt::Display for PolicyState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PolicyStatus {
    pub name: String,
    pub source: String,
    pub target: String,
    pub state: PolicyState,
    pub reason: Option<String>,
    /// Both are `None` until the target has had a whole copy.
    pub replicated_through: Option<DateTime<Utc>>,
    pub rpo_seconds: Option<f64>,
    pub rpo_objective_seconds: f64,
    pub applied_event_id: Option<i64>,
    pub lag_events: u64,
    pub last_write: Option<WriteStatus>,
    pub tables: usize,
    pub held_tables: Vec<TableNote>,
    pub unprotected_tables: Vec<TableNote>,
    /// These three count from the daemon's start.
    pub events_applied: u64,
    pub transactions_applied: u64,
    pub copied_bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WriteStatus {
    /// The source's.
    pub transaction_id: i64,
    pub tables: Vec<String>,
    pub source_committed_at: DateTime<Utc>,
    pub target_committed_at: DateTime<Utc>,
    pub latency_seconds: f64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableNote {
    pub table: String,
    pub reason: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceStatus {
    pub name: String,
    pub newest_event_id: Option<i64>,
    pub logged_event_id: Option<i64>,
    /// Kafka records that could not be used, since the state directory was made.
    pub rejected_records: u64,
}
