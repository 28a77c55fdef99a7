//! Runs steps on the target, in order, so that a crash or a lost reply at any point is harmless.

mod commits;
mod files;
mod ownership;
mod steps;
mod verify;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hivereplay_events::{EventId, TableName, TxnId};
use tokio::time::Instant;

use crate::copy::Copier;
use crate::error::{ErrorKind, Result, ServiceError};
use crate::failpoint;
use crate::journal::{Identity, Journal};
use crate::lookahead::Lookahead;
use crate::metastore::{Metastore, Replay, WriteNotice};
use crate::plan::{Batch, Commit, Rejection, Step};

/// How old the last look at the target's ownership marks may be when a batch starts.
const OWNERSHIP_TRUST: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub enum Failure {
    /// Worth another try. If it keeps being refused, and concerns a table, that table is to be held.
    Service(ServiceError, Option<TableName>),
    /// No try will succeed for this table.
    Table(Rejection),
    /// A target database holds tables that are not ours.
    Refused(String),
    /// A target database has another writer.
    Fenced(String),
}

impl From<ServiceError> for Failure {
    fn from(error: ServiceError) -> Self {
        Self::Service(error, None)
    }
}

impl Failure {
    fn table(table: &TableName, reason: impl std::fmt::Display) -> Self {
        Self::Table(Rejection { table: table.clone(), reason: reason.to_string() })
    }

    fn about(self, table: &TableName) -> Self {
        match self {
            Self::Service(error, None) if error.kind != ErrorKind::Unreachable => {
                Self::Service(error, Some(table.clone()))
            }
            other => other,
        }
    }
}

pub struct Applier {
    identity: Identity,
    databases: Vec<String>,
    target: Metastore,
    replay: Replay,
    copier: Arc<Copier>,
    pub lookahead: Lookahead,
    /// The target's ids of the open transactions, as far as this process has learnt them.
    target_txns: BTreeMap<TxnId, TxnId>,
    /// For each placed commit. A restart loses them, which only delays a compaction.
    notices: BTreeMap<TxnId, Vec<WriteNotice>>,
    owned_at: Option<Instant>,
}

/// One try at a batch.
struct Attempt<'a> {
    batch: &'a mut Batch,
    journal: &'a Journal,
    on_commit: &'a (dyn Fn(&Commit) + Sync),
    in_doubt: bool,
    /// Whether the journal lags behind steps that must not be repeated after the next commit.
    unconfirmed: bool,
}

impl Applier {
    /// `databases` are the policy's databases, by their names on the target.
    pub fn new(
        identity: Identity,
        databases: Vec<String>,
        target: Metastore,
        copier: Arc<Copier>,
        lookahead: Lookahead,
    ) -> Self {
        let replay = target.replay(&identity.replay_name);
        Self {
            identity,
            databases,
            target,
            replay,
            copier,
            lookahead,
            target_txns: BTreeMap::new(),
            notices: BTreeMap::new(),
            owned_at: None,
        }
    }

    pub async fn check_ownership(&mut self) -> Result<(), Failure> {
        if self.owned_at.is_none_or(|then| then.elapsed() > OWNERSHIP_TRUST) {
            let asked_at = Instant::now();
            for name in &self.databases {
                self.own_database(name).await?;
            }
            self.owned_at = Some(asked_at);
        }
        Ok(())
    }

    /// Records on the target how far replay has come.
    pub async fn mark_checkpoint(&self, applied: EventId) -> Result<(), Failure> {
        for name in &self.databases {
            if let Some(mut database) = self.own_database(name).await?
                && ownership::owner(&database, &self.identity) == ownership::Owner::Us
            {
                ownership::mark(&mut database, &self.identity, applied);
                self.target.alter_database(database).await?;
            }
        }
        Ok(())
    }

    /// Keeps the target from timing out transactions that stay open for days.
    pub async fn keep_alive(&mut self, txns: &[TxnId]) -> Result<()> {
        for txn in txns {
            self.open(&[*txn], true).await?;
            self.target.heartbeat(self.target_txns[txn]).await?;
        }
        Ok(())
    }

    /// Runs the steps of the journal's batch, and takes each out of `batch` once it is done.
    /// `in_doubt` says that some of them may have been run before.
    pub async fn apply(
        &mut self,
        batch: &mut Batch,
        in_doubt: bool,
        journal: &Journal,
        on_commit: &(dyn Fn(&Commit) + Sync),
    ) -> Result<(), Failure> {
        self.check_ownership().await?;
        let write_ids = self.target.write_ids(verify::tables_to_ask_about(&batch.steps)).await?;
        if in_doubt {
            verify::drop_done(batch, &write_ids).iter().for_each(|commit| on_commit(commit));
        }
        verify::check(&batch.steps, write_ids, in_doubt).map_err(Failure::Table)?;

        self.notices.retain(|txn, _| batch.placed.contains(txn));
        let mut attempt = Attempt { batch, journal, on_commit, in_doubt, unconfirmed: in_doubt };
        while let Some(step) = attempt.batch.steps.front() {
            match step {
                Step::Commit(_) => self.run_commits(&mut attempt).await?,
                _ => self.run_next(&mut attempt).await?,
            }
        }
        Ok(())
    }

    /// The one place where steps reach the target.
    async fn run_next(&mut self, attempt: &mut Attempt<'_>) -> Result<(), Failure> {
        if attempt.batch.steps.front().is_some_and(verify::needs_confirmation) {
            attempt.confirm().await?;
        }
        let Some(step) = attempt.batch.steps.front_mut() else { return Ok(()) };
        match step {
            Step::Database(database) => self.put_database(database, attempt.batch.after).await?,
            Step::Open(txns) => self.open(txns, attempt.in_doubt).await?,
            Step::Table(route, step) => {
                self.run_table_step(route, step).await.map_err(|failure| failure.about(&route.source))?
            }
            Step::Abort(txn) => {
                self.replay.abort(*txn).await?;
                self.target_txns.remove(txn);
            }
            Step::Commit(commit) => {
                files::reveal(&self.copier, commit).await?;
                failpoint::reach("before-commit");
                let notices = self.notices.get(&commit.txn).map_or(&[][..], Vec::as_slice);
                self.replay.commit(commit.txn, notices).await.map_err(|error| match commit.writes.first() {
                    Some(write) => Failure::from(error).about(&write.route.source),
                    None => error.into(),
                })?;
                failpoint::reach("after-commit");
                self.target_txns.remove(&commit.txn);
                self.notices.remove(&commit.txn);
                attempt.batch.placed.remove(&commit.txn);
                (attempt.on_commit)(commit);
            }
        }
        attempt.unconfirmed |= !verify::ends_txn(step);
        attempt.batch.steps.pop_front();
        Ok(())
    }
}

impl Attempt<'_> {
    async fn confirm(&mut self) -> Result<()> {
        if self.unconfirmed {
            self.journal.confirm(self.batch).await?;
            self.unconfirmed = false;
        }
        Ok(())
    }
}
