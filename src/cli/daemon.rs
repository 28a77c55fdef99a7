//! `run` and `relay`: the commands that last until a signal.

use std::path::Path;
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tracing::{Instrument, info_span};

use super::CliError;
use crate::clock::SystemClock;
use crate::config::{Config, ConfigError};
use crate::health::Health;
use crate::log::StateDir;
use crate::pipeline::{Pipeline, RealParts, real_metastore, real_topic};
use crate::{relay, web};

pub async fn run(config: Config) -> Result<(), CliError> {
    let stop = stop_signal()?;
    let directory = Arc::new(StateDir::open(&config.state_dir)?);
    let listener = TcpListener::bind(config.listen).await.map_err(|error| {
        CliError::Failed(format!("cannot listen on {}: {error}; free that port, or change `listen`", config.listen))
    })?;
    let token = directory.token()?;
    let pipeline = Pipeline::start(&config, &RealParts { config: &config, directory }).await?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), listen = %config.listen, policies = config.policies.len(), "started");
    let server = web::serve(listener, pipeline.observer.clone(), token);
    let served = async {
        tokio::select! {
            () = stop => Ok(()),
            failed = server => failed.map_err(|error| CliError::Failed(format!("cannot serve HTTP: {error}"))),
        }
    };
    pipeline.run_until(served).await.inspect(|()| tracing::info!("stopped"))
}

pub async fn relay(config: Config, path: &Path) -> Result<(), CliError> {
    let stop = stop_signal()?;
    let clock = Arc::new(SystemClock);
    let (health, mut relays) = (Health::new(clock.clone()), JoinSet::new());
    for (name, cluster, events) in config.sources() {
        let relay = relay::run(
            real_metastore(name, cluster),
            real_topic(name, events),
            clock.clone(),
            health.reporter(format!("relay {name}")),
        );
        relays.spawn(relay.instrument(info_span!("capture", source = &**name)));
    }
    if relays.is_empty() {
        let fix = "no cluster has events to relay; add [clusters.NAME.events] with `brokers` and `topic`";
        return Err(ConfigError::in_file(path, fix).into());
    }
    tokio::select! {
        () = stop => {}
        Some(ended) = relays.join_next() => crate::joined(ended),
    }
    Ok(())
}

/// Ready at SIGTERM or SIGINT. The handlers are in place when this returns.
pub fn stop_signal() -> Result<impl Future<Output = ()>, CliError> {
    let listen = |kind| signal(kind).map_err(|error| CliError::Failed(format!("cannot handle signals: {error}")));
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
    })
}
