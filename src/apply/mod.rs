//! Runs steps on the target, in order, so that a crash or a lost reply at any point is harmless.

mod files;
mod ownership;
mod steps;
mod verify;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use hivereplay_events::{EventId, TableName, TxnId};
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::acid::DataPath;
use crate::copy::{Copier, STREAMS};
use crate::error::{ErrorKind, Result, ServiceError};
use crate::failpoint;
use crate::journal::{Identity, Journal};
use crate::lookahead::Lookahead;
use crate::metastore::{Metastore, Replay, WriteNotice};
use crate::plan::{Batch, Commit, Rejection, Step, TableStep};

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

type Placed = Result<Vec<WriteNotice>, Failure>;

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
        Self { identity, databases, target, replay, copier, lookahead, target_txns: BTreeMap::new(), owned_at: None }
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
            verify::drop_done(&mut batch.steps, &write_ids).iter().for_each(|commit| self.finish(commit, on_commit));
        }
        verify::check(&batch.steps, write_ids, in_doubt).map_err(Failure::Table)?;

        let mut attempt = Attempt { batch, journal, on_commit, in_doubt, unconfirmed: in_doubt };
        while let Some(step) = attempt.batch.steps.front() {
            match step {
                Step::Commit(_) => self.run_commits(&mut attempt).await?,
                _ => self.run_next(&mut attempt, Vec::new()).await?,
            }
        }
        Ok(())
    }

    /// Runs the steps up to the next new table, while the files of their commits are copied ahead.
    async fn run_commits(&mut self, attempt: &mut Attempt<'_>) -> Result<(), Failure> {
        let until_claim =
            attempt.batch.steps.iter().take_while(|step| !matches!(step, Step::Table(_, TableStep::Claim)));
        let commits: Vec<Arc<Commit>> = until_claim
            .filter_map(|step| if let Step::Commit(commit) = step { Some(commit.clone()) } else { None })
            .collect();
        self.lookahead.read_log(attempt.batch.after).await?;
        let mut jobs = Vec::new();
        for commit in &commits {
            if files::needs_target_txn(commit) && !self.target_txns.contains_key(&commit.txn) {
                self.open(&[commit.txn], true).await?;
            }
            jobs.push((
                commit.clone(),
                self.target_txns.get(&commit.txn).copied(),
                self.check_paths(commit, attempt.batch),
            ));
        }

        let (copier, (sender, placed)) = (self.copier.clone(), mpsc::unbounded_channel());
        let copy = async {
            let copies = stream::iter(jobs).map(|(commit, target_txn, paths_are_sound)| {
                let copier = copier.clone();
                async move {
                    paths_are_sound?;
                    files::place(&copier, &commit, target_txn).await
                }
            });
            let mut copies = copies.buffered(2 * STREAMS);
            while let Some(outcome) = copies.next().await {
                sender.send(outcome).ok();
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = copy => unreachable!("copying waits for the commits"),
            outcome = self.commit_in_order(attempt, &commits, placed) => outcome,
        }
    }

    async fn commit_in_order(
        &mut self,
        attempt: &mut Attempt<'_>,
        commits: &[Arc<Commit>],
        mut placed: mpsc::UnboundedReceiver<Placed>,
    ) -> Result<(), Failure> {
        let last_writers = last_writers(commits);
        let mut ready = VecDeque::new();
        for (index, commit) in commits.iter().enumerate() {
            while !matches!(attempt.batch.steps.front(), Some(Step::Commit(_))) {
                self.run_next(attempt, Vec::new()).await?;
            }
            if ready.is_empty() {
                ready.extend(placed.recv().await);
                ready.extend(std::iter::from_fn(|| placed.try_recv().ok()));
                failpoint::reach("after-copy");
                self.lookahead.read_to_present(attempt.batch.after).await?;
            }
            self.check_paths(commit, attempt.batch)?;
            let mut notices = ready.pop_front().expect("each commit gets an outcome")?;
            // A notice costs ten times what the commit does, and the initiator needs only the latest.
            notices.retain(|notice| {
                last_writers.get(&(&notice.table, notice.partition.as_str())).is_none_or(|last| *last <= index)
            });
            self.run_next(attempt, notices).await?;
        }
        Ok(())
    }

    fn check_paths(&self, commit: &Commit, batch: &Batch) -> Result<(), Failure> {
        let committed = commit.origin.map_or(batch.after, |origin| origin.event);
        let mut copied =
            commit.writes.iter().filter(|write| write.files.as_ref().is_none_or(|files| !files.is_empty()));
        copied.try_for_each(|write| {
            self.lookahead
                .check(&write.route.source, committed)
                .map_err(|reason| Failure::table(&write.route.source, reason))
        })
    }

    /// The one place where steps reach the target. `notices` are for a commit.
    async fn run_next(&mut self, attempt: &mut Attempt<'_>, notices: Vec<WriteNotice>) -> Result<(), Failure> {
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
                failpoint::reach("before-commit");
                self.replay.commit(commit.txn, &notices).await.map_err(|error| match commit.writes.first() {
                    Some(write) => Failure::from(error).about(&write.route.source),
                    None => error.into(),
                })?;
                failpoint::reach("after-commit");
                self.finish(commit, attempt.on_commit);
            }
        }
        attempt.unconfirmed |= !verify::ends_txn(step);
        attempt.batch.steps.pop_front();
        Ok(())
    }

    fn finish(&mut self, commit: &Commit, on_commit: &(dyn Fn(&Commit) + Sync)) {
        self.target_txns.remove(&commit.txn);
        on_commit(commit);
    }
}

impl Attempt<'_> {
    async fn confirm(&mut self) -> Result<()> {
        if self.unconfirmed {
            self.journal.confirm(self.batch.steps.len()).await?;
            self.unconfirmed = false;
        }
        Ok(())
    }
}

/// For each partition of the target, the index of the last commit that names files in it.
fn last_writers(commits: &[Arc<Commit>]) -> BTreeMap<(&TableName, &str), usize> {
    let mut writers = BTreeMap::new();
    for (index, write) in
        commits.iter().enumerate().flat_map(|(index, commit)| commit.writes.iter().map(move |write| (index, write)))
    {
        for path in write.files.iter().flatten().filter_map(|file| DataPath::parse(file, write.route.partition_keys)) {
            writers.insert((&write.route.target, path.partition), index);
        }
    }
    writers
}
