//! A run of commits: their files are copied ahead, many at once, while they go to the target one by one.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, stream};
use hivereplay_events::TableName;
use tokio::sync::mpsc;

use super::{Applier, Attempt, Failure, files};
use crate::acid::DataPath;
use crate::copy::STREAMS;
use crate::failpoint;
use crate::metastore::WriteNotice;
use crate::plan::{Batch, Commit, Step, TableStep};

/// A commit's index in the run, and how the copy of its files went.
type Copied = (usize, Result<Vec<WriteNotice>, Failure>);

impl Applier {
    /// Runs the steps up to the next new table, whose folder must not be touched before it is claimed.
    pub(super) async fn run_commits(&mut self, attempt: &mut Attempt<'_>) -> Result<(), Failure> {
        let until_claim =
            attempt.batch.steps.iter().take_while(|step| !matches!(step, Step::Table(_, TableStep::Claim)));
        let commits: Vec<Arc<Commit>> = until_claim
            .filter_map(|step| if let Step::Commit(commit) = step { Some(commit.clone()) } else { None })
            .collect();
        self.lookahead.read_log(attempt.batch.after).await?;
        let mut jobs = Vec::new();
        for (index, commit) in commits.iter().enumerate() {
            if awaits_files(commit, attempt.batch) {
                if files::needs_target_txn(commit) && !self.target_txns.contains_key(&commit.txn) {
                    self.open(&[commit.txn], true).await?;
                }
                jobs.push((index, self.target_txns.get(&commit.txn).copied(), self.check_paths(commit, attempt.batch)));
            }
        }

        let (copier, (sender, copied)) = (self.copier.clone(), mpsc::unbounded_channel());
        let copy = async {
            let copies = stream::iter(jobs).map(|(index, target_txn, paths_are_sound)| {
                let place = files::place(&copier, &commits[index], target_txn);
                async move {
                    (
                        index,
                        async {
                            paths_are_sound?;
                            place.await
                        }
                        .await,
                    )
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
            outcome = self.commit_in_order(attempt, &commits, copied) => outcome,
        }
    }

    async fn commit_in_order(
        &mut self,
        attempt: &mut Attempt<'_>,
        commits: &[Arc<Commit>],
        mut copied: mpsc::UnboundedReceiver<Copied>,
    ) -> Result<(), Failure> {
        let (last_writers, mut failures) = (last_writers(commits), BTreeMap::new());
        for (index, commit) in commits.iter().enumerate() {
            while !matches!(attempt.batch.steps.front(), Some(Step::Commit(_))) {
                self.run_next(attempt).await?;
            }
            if awaits_files(commit, attempt.batch) && !failures.contains_key(&index) {
                let first = copied.recv().await;
                let ended: Vec<Copied> =
                    first.into_iter().chain(std::iter::from_fn(|| copied.try_recv().ok())).collect();
                failpoint::reach("after-copy");
                self.lookahead.read_to_present(attempt.batch.after).await?;
                for (index, outcome) in ended {
                    match self.check_paths(&commits[index], attempt.batch).and(outcome) {
                        Ok(notices) => self.accept(attempt, &commits[index], latest(notices, index, &last_writers)),
                        Err(failure) => _ = failures.insert(index, failure),
                    }
                }
            }
            failures.remove(&index).map_or(Ok(()), Err)?;
            self.run_next(attempt).await?;
        }
        Ok(())
    }

    /// The journal learns of it before the commit is sent. After that its files are never copied again.
    fn accept(&mut self, attempt: &mut Attempt<'_>, commit: &Commit, notices: Vec<WriteNotice>) {
        self.notices.insert(commit.txn, notices);
        attempt.batch.placed.insert(commit.txn);
        attempt.unconfirmed = true;
    }

    fn check_paths(&self, commit: &Commit, batch: &Batch) -> Result<(), Failure> {
        let committed = commit.origin.map_or(batch.after, |origin| origin.event);
        let mut tables = commit.writes.iter().filter(|write| write.reads_source()).map(|write| &write.route.source);
        tables.try_for_each(|table| {
            self.lookahead.check(table, committed).map_err(|reason| Failure::table(table, reason))
        })
    }
}

fn awaits_files(commit: &Commit, batch: &Batch) -> bool {
    commit.has_files_to_place() && !batch.placed.contains(&commit.txn)
}

/// For each partition of the target, the index of the last commit that names files in it.
type LastWriters<'a> = BTreeMap<(&'a TableName, &'a str), usize>;

fn last_writers(commits: &[Arc<Commit>]) -> LastWriters<'_> {
    let mut writers = BTreeMap::new();
    for (index, commit) in commits.iter().enumerate() {
        for write in &commit.writes {
            let paths =
                write.files.iter().flatten().filter_map(|file| DataPath::parse(file, write.route.partition_keys));
            writers.extend(paths.map(|path| ((&write.route.target, path.partition), index)));
        }
    }
    writers
}

/// A notice costs ten times what the commit does, and the initiator needs only a partition's latest.
fn latest(mut notices: Vec<WriteNotice>, index: usize, last_writers: &LastWriters) -> Vec<WriteNotice> {
    notices.retain(|notice| {
        last_writers.get(&(&notice.table, notice.partition.as_str())).is_none_or(|last| *last <= index)
    });
    notices
}
