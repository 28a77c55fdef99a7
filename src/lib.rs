//! Keeps a second Hive warehouse seconds behind the first. `docs/architecture.md` is the map.

pub mod acid;
mod apply;
pub mod cli;
pub mod clock;
pub mod config;
mod copy;
pub mod embedded;
pub mod error;
mod failpoint;
mod feed;
mod health;
pub mod ingest;
pub mod journal;
pub mod kafka;
pub mod log;
mod lookahead;
pub mod metastore;
pub mod pipeline;
pub mod plan;
mod policy;
mod reconcile;
mod relay;
mod rpo;
mod source;
pub mod status;
pub mod storage;
mod web;

/// Runs work that blocks away from the async threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        // The runtime is shutting down, and drops this task next.
        Err(error) if error.is_cancelled() => std::future::pending().await,
        outcome => joined(outcome),
    }
}

/// A task's result, or its panic once more.
fn joined<T>(outcome: Result<T, tokio::task::JoinError>) -> T {
    outcome.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
