//! What a policy does by the clock: it looks for changes that no event tells of, on either side.

use std::collections::BTreeSet;
use std::time::Duration;

use hivereplay_events::{EventId, TableName, TxnId};
use tokio::time::Instant;

use super::{Halt, Runner};
use crate::apply::Failure;
use crate::config::DatabaseRule;
use crate::error::Result;
use crate::health::Reporter;
use crate::metastore::Visibility;
use crate::plan::{Hold, Obstacle};

const TXN_CHECK_INTERVAL: Duration = Duration::from_secs(3);
const AUDIT_INTERVAL: Duration = Duration::from_secs(10);
const AUDIT_RETRY: Duration = Duration::from_secs(1);
/// How many tables have their write ids compared in one audit. The next goes on from there.
const AUDITED_TABLES: usize = 50;
/// The target aborts a replayed transaction after `hive.repl.txn.timeout`, 11 days by default.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(600);

pub struct Upkeep {
    reporter: Reporter,
    txn_check_due: Instant,
    /// The transactions that were open at the last check.
    suspects: Vec<TxnId>,
    /// What the source said of them, to be acted on once the cursor has passed this event.
    verdict: Option<(EventId, Vec<TxnId>, Visibility<TxnId>)>,
    audit_due: Instant,
    last_audited: Option<TableName>,
    heartbeat_due: Instant,
    marked: Option<EventId>,
}

impl Upkeep {
    pub fn new(reporter: Reporter) -> Self {
        let now = Instant::now();
        Self {
            reporter,
            txn_check_due: now,
            suspects: Vec::new(),
            verdict: None,
            audit_due: now,
            last_audited: None,
            heartbeat_due: now + AUDIT_INTERVAL,
            marked: None,
        }
    }
}

impl Runner {
    /// Does what is due, and returns when the next thing is. A failure here does not stop replay.
    pub(super) async fn keep_up(&mut self) -> Result<Instant, Halt> {
        if Instant::now() >= self.upkeep.txn_check_due {
            // The watch on the source names its failures.
            self.ask_about_open_txns().await.ok();
            self.upkeep.txn_check_due = Instant::now() + TXN_CHECK_INTERVAL;
        }
        if let Some((_, suspects, txns)) = self.upkeep.verdict.take_if(|verdict| verdict.0 <= self.planner.cursor()) {
            let batch = self.planner.end_silent_txns(&suspects, &txns);
            self.execute(batch).await?;
        }
        if Instant::now() >= self.upkeep.audit_due {
            let mut pause = AUDIT_INTERVAL;
            match self.audit().await {
                Ok(()) => self.upkeep.reporter.clear(),
                Err(Failure::Service(error, _)) => {
                    self.upkeep.reporter.report(&error);
                    pause = AUDIT_RETRY;
                }
                Err(lost) => {
                    self.wait_out(lost).await;
                    self.await_ownership().await?;
                }
            }
            if self.resync.is_idle() {
                let batch = self.planner.abandon_hopeless_txns();
                self.execute(batch).await?;
            }
            self.checkpoint(None).await?;
            self.upkeep.audit_due = Instant::now() + pause;
        }
        Ok(self.upkeep.txn_check_due.min(self.upkeep.audit_due))
    }

    /// A write conflict aborts a transaction without an event. Left open, it would block the target's compactor.
    async fn ask_about_open_txns(&mut self) -> Result<()> {
        let open: Vec<TxnId> = self.planner.open_txns().collect();
        let lingering: Vec<TxnId> = std::mem::replace(&mut self.upkeep.suspects, open.clone());
        if self.upkeep.verdict.is_none() && lingering.iter().any(|txn| open.contains(txn)) {
            let txns = self.source.metastore.transactions().await?;
            self.upkeep.verdict = Some((self.source.metastore.newest_event_id().await?, open, txns));
        }
        Ok(())
    }

    async fn audit(&mut self) -> Result<(), Failure> {
        let cursor = self.planner.cursor();
        self.find_absent_databases().await?;
        self.applier.check_ownership().await?;
        self.find_changed_tables().await?;
        if self.upkeep.marked != Some(cursor) {
            self.applier.mark_checkpoint(cursor).await?;
            self.upkeep.marked = Some(cursor);
        }
        if Instant::now() >= self.upkeep.heartbeat_due {
            let open = self.planner.state.txns.iter().filter(|(_, txn)| txn.open_on_target);
            self.applier.keep_alive(&open.map(|(id, _)| *id).collect::<Vec<_>>()).await?;
            self.upkeep.heartbeat_due = Instant::now() + HEARTBEAT_INTERVAL;
        }
        Ok(())
    }

    /// A database may be created later, but its name may also be misspelt, and then nothing is protected.
    async fn find_absent_databases(&self) -> Result<()> {
        let mut absent = Vec::new();
        for name in self.planner.scope().databases.iter().map(DatabaseRule::source) {
            if !self.planner.state.knows_tables_of(name) && self.source.metastore.database(name).await?.is_none() {
                absent.push(name.to_owned());
            }
        }
        self.board.update(|report| report.set_absent_databases(absent));
        Ok(())
    }

    /// Holds the tables that someone has dropped, or written to, on the target.
    async fn find_changed_tables(&mut self) -> Result<()> {
        let target = &self.reconciler.target;
        let mut present = BTreeSet::new();
        for rule in &self.planner.scope().databases {
            present.extend(target.table_names(rule.target()).await?);
        }
        let live = self.planner.state.tables.iter().filter(|(_, state)| state.hold.is_none());
        let live = live.filter_map(|(name, state)| Some((name, &state.route.as_ref()?.target, state.target_highest)));
        let (found, missing): (Vec<_>, Vec<_>) = live.partition(|(_, on_target, _)| present.contains(on_target));
        let mut holds: Vec<_> =
            missing.iter().map(|(name, ..)| ((*name).clone(), "it is missing on the target", Hold::ALWAYS)).collect();

        let next = found.partition_point(|(name, ..)| Some(*name) <= self.upkeep.last_audited.as_ref());
        for (name, on_target, expected) in found[next..].iter().chain(&found[..next]).take(AUDITED_TABLES) {
            if target.highest_write_id(on_target).await? != *expected {
                holds.push(((*name).clone(), "someone else wrote to it on the target", self.planner.cursor().next()));
            }
            self.upkeep.last_audited = Some((*name).clone());
        }
        holds.into_iter().for_each(|(name, reason, since)| self.planner.hold(&name, Obstacle::failed(reason), since));
        Ok(())
    }
}
