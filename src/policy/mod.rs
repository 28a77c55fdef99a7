//! One policy's loop: read the log, plan, journal, apply. Snapshots and upkeep take turns with it.

mod execute;
mod resync;
mod start;
mod upkeep;

use std::sync::Arc;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::apply::Applier;
use crate::health::Reporter;
use crate::journal::{Identity, Journal, Progress};
use crate::plan::Planner;
use crate::reconcile::Reconciler;
use crate::source::Source;
use crate::status::Board;
use resync::Resync;
pub use start::Policy;
use upkeep::Upkeep;

/// Enough to share the fixed cost of a batch among hundreds of commits.
const BATCH_EVENTS: usize = 2000;

struct Runner {
    board: Arc<Board>,
    source: Arc<Source>,
    identity: Identity,
    progress: Progress,
    journal: Journal,
    planner: Planner,
    applier: Applier,
    reconciler: Arc<Reconciler>,
    reporter: Reporter,
    resync: Resync,
    upkeep: Upkeep,
    stop: CancellationToken,
}

/// The daemon is stopping, or the source has diverged. Whatever is unfinished is in the journal.
struct Halt;

impl Runner {
    async fn run(&mut self) -> Result<(), Halt> {
        let mut span = self.source.log.span();
        loop {
            self.check_halt()?;
            let wake_at = self.keep_up().await?.min(self.resync().await?);
            let (cursor, head) = (self.planner.cursor(), span.borrow_and_update().map(|span| span.head));
            let goal = self.resync.barrier().into_iter().chain(head).min().unwrap_or(cursor);
            if cursor < goal {
                self.replay(BATCH_EVENTS.min((goal.0 - cursor.0) as usize)).await?;
            } else if wake_at > Instant::now() {
                tokio::select! {
                    biased;
                    () = self.stop.cancelled() => return self.checkpoint(None).await,
                    _ = span.changed() => {}
                    () = self.resync.until_copied() => {}
                    () = tokio::time::sleep_until(wake_at) => {}
                }
            }
        }
    }

    async fn replay(&mut self, limit: usize) -> Result<(), Halt> {
        match self.source.log.read(self.planner.cursor(), limit).await {
            Ok(events) => {
                self.reporter.clear();
                let batch = self.planner.plan(&events);
                self.execute(batch).await
            }
            Err(error) => {
                self.reporter.back_off(&error).await;
                Ok(())
            }
        }
    }

    fn check_halt(&self) -> Result<(), Halt> {
        if self.stop.is_cancelled() || self.source.divergence().is_some() { Err(Halt) } else { Ok(()) }
    }
}
