//! Where a policy posts what it has done. Ages are worked out when asked for, so they grow while the policy is stuck.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hivereplay_events::{EventId, TableName};
use tokio::sync::watch;

use super::{PolicyState, PolicyStatus, TableNote, WriteStatus};
use crate::clock::{Clock, Moment, date_time};
use crate::config::Policy;
use crate::health::Health;
use crate::journal::LastWrite;
use crate::plan::{Batch, Commit, FIRST_COPY, Hold, HoldKind, State, is_table};
use crate::source::Source;

#[derive(Debug, Clone, Default)]
pub struct Report {
    /// Whether the policy knows its tables, and has seen that the target is its own.
    pub started: bool,
    /// The state to show while it may not write, and the reason.
    pub stopped: Option<(PolicyState, String)>,
    pub applied: Option<EventId>,
    /// The first event that a held table lacks.
    pub held_since: Option<EventId>,
    /// The best replicated-through so far, which outlasts the evidence for it.
    pub proven: Option<Moment>,
    pub last_write: Option<LastWrite>,
    pub tables: usize,
    pub bootstrapping: bool,
    pub held: Vec<TableNote>,
    pub unprotected: Vec<TableNote>,
    pub absent_databases: Vec<String>,
    pub events_applied: u64,
    pub transactions_applied: u64,
}

pub struct Board {
    pub policy: Policy,
    pub source: Arc<Source>,
    pub clock: Arc<dyn Clock>,
    pub health: Health,
    pub copied_bytes: Arc<AtomicU64>,
    latency: metrics::Histogram,
    report: watch::Sender<Report>,
}

impl Report {
    /// The last event up to which every table is on the target.
    fn complete_through(&self) -> Option<EventId> {
        let applied = self.applied.filter(|_| self.started && self.stopped.is_none())?;
        Some(self.held_since.map_or(applied, |since| applied.min(since.previous())))
    }

    /// Logs the difference, so that no hold begins or ends in silence.
    fn set_held(&mut self, held: Vec<TableNote>) {
        if held == self.held {
            return;
        }
        let mut before: BTreeMap<&str, &str> = self.held.iter().map(|note| (&*note.table, &*note.reason)).collect();
        for TableNote { table, reason } in held.iter().filter(|note| before.remove(&*note.table) != Some(&note.reason))
        {
            if reason != FIRST_COPY {
                tracing::warn!(table, reason, "table is held");
            }
        }
        before.keys().for_each(|table| tracing::info!(table, "table is no longer held"));
        self.held = held;
    }

    pub fn set_absent_databases(&mut self, absent: Vec<String>) {
        for database in absent.iter().filter(|name| !self.absent_databases.contains(name)) {
            tracing::warn!(database, "the source has no such database; it will be replicated once it is created");
        }
        self.absent_databases = absent;
    }

    fn advance_to(&mut self, event: EventId) {
        self.events_applied += self.applied.map_or(0, |applied| (event.0 - applied.0).max(0) as u64);
        self.applied = self.applied.max(Some(event));
    }
}

impl Board {
    pub fn new(
        policy: Policy,
        source: Arc<Source>,
        clock: Arc<dyn Clock>,
        health: Health,
        latency: metrics::Histogram,
    ) -> Self {
        Self { policy, source, clock, health, copied_bytes: Arc::default(), latency, report: watch::Sender::default() }
    }

    pub fn name(&self) -> &str {
        self.policy.name.get_ref()
    }

    pub fn task(&self, job: &str) -> String {
        format!("{job} {}", self.name())
    }

    pub fn update(&self, change: impl FnOnce(&mut Report)) {
        self.report.send_modify(|report| {
            report.proven = self.through(report);
            change(report);
        });
    }

    /// Posts the state of the target: the planner's, less what `pending` has yet to do.
    pub fn show(&self, state: &State, pending: Option<&Batch>) {
        let healing = pending.into_iter().flat_map(|batch| &batch.healed).map(|(table, hold)| (table, hold));
        let (unprotected, held): (Vec<_>, Vec<_>) =
            state.holds().chain(healing).partition(|(_, hold)| hold.kind == HoldKind::Unprotected);
        let note =
            |(table, hold): &(&TableName, &Hold)| TableNote { table: table.to_string(), reason: hold.reason.clone() };
        self.update(|report| {
            report.advance_to(pending.map_or(state.position.cursor, |batch| batch.after));
            report.held_since = held.iter().map(|(_, hold)| hold.since).min();
            if report.held_since == Some(Hold::ALWAYS) {
                report.proven = None;
            }
            report.bootstrapping = held.iter().any(|(_, hold)| hold.kind == HoldKind::Bootstrap);
            report.tables = state.tables.keys().filter(|name| is_table(name)).count();
            report.set_held(held.iter().map(note).collect());
            report.unprotected = unprotected.iter().map(note).collect();
            report.absent_databases.retain(|name| !state.knows_tables_of(name));
        });
    }

    pub fn stop(&self, state: PolicyState, reason: String) {
        if self.report.borrow().stopped.as_ref().is_none_or(|(_, known)| *known != reason) {
            tracing::error!(%state, reason, "the policy writes nothing");
            self.update(|report| report.stopped = Some((state, reason)));
        }
    }

    pub fn resume(&self) {
        if self.report.borrow().stopped.is_some() {
            tracing::info!("the policy writes again");
            self.update(|report| report.stopped = None);
        }
    }

    pub fn record_commit(&self, commit: &Commit) {
        let Some(origin) = commit.origin else { return };
        let write = LastWrite {
            txn: commit.txn.0,
            tables: commit.writes.iter().map(|write| write.route.source.to_string()).collect(),
            source_millis: origin.committed_at,
            target_millis: self.clock.now().millis,
        };
        let latency = latency_of(&write);
        tracing::debug!(transaction = write.txn, tables = write.tables.join(","), ?latency, "committed");
        self.latency.record(latency);
        self.update(|report| {
            report.advance_to(origin.event);
            report.transactions_applied += 1;
            report.last_write = Some(write);
        });
    }

    pub fn last_write(&self) -> Option<LastWrite> {
        self.report.borrow().last_write.clone()
    }

    pub fn replicated_through(&self) -> Option<Moment> {
        self.through(&self.report.borrow())
    }

    fn through(&self, report: &Report) -> Option<Moment> {
        report.complete_through().and_then(|event| self.source.replicated_through(event)).or(report.proven).map(
            |latest| {
                // Evidence is thinned out, and after a restart it starts afresh.
                report.proven.filter(|proven| proven.instant > latest.instant).unwrap_or(latest)
            },
        )
    }

    /// Returns once everything that the source had committed before this call is readable on the target.
    pub async fn until_caught_up(&self) {
        let asked = self.clock.now();
        let (mut reports, mut samples) = (self.report.subscribe(), self.source.request_sample());
        while self.replicated_through().is_none_or(|through| through.instant < asked.instant) {
            tokio::select! {
                _ = reports.changed() => {}
                _ = samples.changed() => {}
            }
        }
    }

    pub fn status(&self) -> PolicyStatus {
        let report = self.report.borrow().clone();
        let through = self.through(&report);
        let (state, reason) = self.state(&report);
        let behind = self.source.newest().zip(report.applied).map(|(newest, applied)| newest.0 - applied.0);
        PolicyStatus {
            name: self.name().to_owned(),
            source: self.policy.source.get_ref().to_string(),
            target: self.policy.target.get_ref().to_string(),
            state,
            reason,
            replicated_through: through.map(|moment| date_time(moment.millis)),
            rpo_seconds: through.map(|moment| self.clock.now().since(moment).as_millis() as f64 / 1000.0),
            rpo_objective_seconds: self.policy.rpo_objective.as_secs_f64(),
            applied_event_id: report.applied.map(|id| id.0),
            lag_events: behind.unwrap_or(0).max(0) as u64,
            last_write: report.last_write.map(|write| WriteStatus {
                transaction_id: write.txn,
                source_committed_at: date_time(write.source_millis),
                target_committed_at: date_time(write.target_millis),
                latency_seconds: latency_of(&write).as_secs_f64(),
                tables: write.tables,
            }),
            tables: report.tables,
            held_tables: report.held,
            unprotected_tables: report.unprotected,
            events_applied: report.events_applied,
            transactions_applied: report.transactions_applied,
            copied_bytes: self.copied_bytes.load(Ordering::Relaxed),
        }
    }

    fn state(&self, report: &Report) -> (PolicyState, Option<String>) {
        let of_source = ["watch", "relay", "ingest", "delivery"].map(|job| self.source.task(job));
        let mut tasks = ["replay", "resync", "upkeep"].map(|job| self.task(job)).into_iter().chain(of_source);
        let problem = tasks.find_map(|task| self.health.problem_of(&task));
        match (self.source.divergence(), &report.stopped, problem) {
            (Some(reason), ..) => (PolicyState::Diverged, Some(reason)),
            (_, Some((state, reason)), _) => (*state, Some(reason.clone())),
            (.., Some(problem)) => (PolicyState::Waiting, Some(format!("{}: {}", problem.service, problem.error))),
            _ if !report.started => (PolicyState::Starting, None),
            _ if report.bootstrapping => (PolicyState::Bootstrapping, None),
            _ => match report.held.first() {
                Some(held) => (PolicyState::Held, Some(format!("{}: {}", held.table, held.reason))),
                None if report.absent_databases.is_empty() => (PolicyState::Replicating, None),
                None => {
                    let absent = report.absent_databases.join(", ");
                    (PolicyState::Replicating, Some(format!("the source has no database {absent} yet")))
                }
            },
        }
    }
}

fn latency_of(write: &LastWrite) -> Duration {
    Moment::from_millis(write.target_millis).since(Moment::from_millis(write.source_millis))
}
