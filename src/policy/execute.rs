//! Sees a batch through, whatever fails on the way.

use std::time::Duration;

use super::{Halt, Runner};
use crate::apply::Failure;
use crate::failpoint;
use crate::plan::{Batch, Rejection};
use crate::status::PolicyState;

/// Hive gives the same error for a passing fault as for a lasting one, so only repetition tells them apart.
const REFUSALS_BEFORE_HOLD: u32 = 3;
const REFUSAL_PAUSE: Duration = Duration::from_millis(200);
const OWNERSHIP_RETRY: Duration = Duration::from_secs(2);

impl Runner {
    pub(super) async fn execute(&mut self, batch: Batch) -> Result<(), Halt> {
        if batch.steps.is_empty() {
            // Planning these events again after a crash does no harm, so the state can wait for the next checkpoint.
            self.publish(None);
            return Ok(());
        }
        self.checkpoint(Some(&batch)).await?;
        self.complete(batch, false).await
    }

    /// Runs what is left of the journal's batch.
    pub(super) async fn complete(&mut self, mut batch: Batch, mut in_doubt: bool) -> Result<(), Halt> {
        let mut refusals = (usize::MAX, 0);
        loop {
            let board = self.board.clone();
            let Err(failure) =
                self.applier.apply(&mut batch, in_doubt, &self.journal, &|commit| board.record_commit(commit)).await
            else {
                break;
            };
            let rejection = match failure {
                Failure::Table(rejection) => Some(rejection),
                Failure::Service(error, Some(table)) => {
                    refusals = (batch.steps.len(), if refusals.0 == batch.steps.len() { refusals.1 + 1 } else { 1 });
                    tokio::time::sleep(REFUSAL_PAUSE).await;
                    in_doubt = true;
                    (refusals.1 == REFUSALS_BEFORE_HOLD).then(|| Rejection { table, reason: error.to_string() })
                }
                failure => {
                    in_doubt = true;
                    self.wait_out(failure).await;
                    None
                }
            };
            if let Some(rejection) = rejection {
                refusals = (usize::MAX, 0);
                self.planner.reject(&mut batch, rejection);
                self.checkpoint(Some(&batch)).await?;
            }
            self.check_halt()?;
        }
        self.reporter.clear();
        self.board.resume();
        failpoint::reach("before-checkpoint");
        self.checkpoint(None).await?;
        failpoint::reach("after-checkpoint");
        Ok(())
    }

    /// Shows a failure that concerns the whole policy, and pauses before the next try.
    pub(super) async fn wait_out(&mut self, failure: Failure) {
        let (state, reason) = match failure {
            Failure::Service(error, _) => return self.reporter.back_off(&error).await,
            Failure::Table(rejection) => unreachable!("a table's failure ends in a hold: {rejection:?}"),
            Failure::Refused(reason) => (PolicyState::Refused, reason),
            Failure::Fenced(reason) => (PolicyState::Fenced, reason),
        };
        self.reporter.clear();
        self.board.stop(state, reason);
        tokio::time::sleep(OWNERSHIP_RETRY).await;
    }

    /// Returns once the target's databases are ours to write.
    pub(super) async fn await_ownership(&mut self) -> Result<(), Halt> {
        while let Err(failure) = self.applier.check_ownership().await {
            self.wait_out(failure).await;
            self.check_halt()?;
        }
        self.reporter.clear();
        self.board.resume();
        Ok(())
    }

    /// Makes the planner's state durable, with the batch that is to be run next.
    pub(super) async fn checkpoint(&mut self, batch: Option<&Batch>) -> Result<(), Halt> {
        self.publish(batch);
        self.progress.replicated_through = self.board.replicated_through().map(|moment| moment.millis);
        self.progress.last_write = self.board.last_write();
        while let Err(error) = self.journal.save(&self.identity, &mut self.planner.state, &self.progress, batch).await {
            self.reporter.back_off(&error).await;
            self.check_halt()?;
        }
        self.source.set_cursor(self.board.name(), batch.map_or(self.planner.cursor(), |batch| batch.after));
        Ok(())
    }

    pub(super) fn publish(&self, pending: Option<&Batch>) {
        self.board.show(&self.planner.state, pending);
    }
}
