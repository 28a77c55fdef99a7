//! `demo`: the real pipeline between embedded warehouses, under a made-up workload, with an outage in the middle.

use std::error::Error;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use hivereplay_events::TableName;
use tokio::net::TcpListener;
use tokio::time::{Instant, interval, sleep, timeout};

use super::daemon::stop_signal;
use super::status::seconds;
use super::{CliError, print};
use crate::acid::FolderKind;
use crate::config::Config;
use crate::embedded::Sandbox;
use crate::embedded::writer::{Statement, Writer};
use crate::log::StateDir;
use crate::pipeline::{Pipeline, RealParts};
use crate::status::Board;
use crate::web;

const BETWEEN_ORDERS: Duration = Duration::from_millis(100);
/// Every so many orders, one is aborted after its files are written.
const ABORT_EVERY: u64 = 7;
const CATCH_UP_LIMIT: Duration = Duration::from_secs(60);

type Outcome<T> = Result<T, Box<dyn Error>>;

fn tables() -> [TableName; 2] {
    [TableName::new("sales", "orders"), TableName::new("sales", "payments")]
}

pub async fn run(duration: Duration) -> Result<(), CliError> {
    tokio::select! {
        () = stop_signal()? => Ok(()),
        outcome = demonstrate(duration) => outcome.map_err(|error| CliError::Failed(format!("the demo failed: {error}"))),
    }
}

async fn demonstrate(duration: Duration) -> Outcome<()> {
    let sandbox = Sandbox::start().await?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let (address, config_file) = (listener.local_addr()?, sandbox.path("config.toml"));
    std::fs::write(&config_file, sandbox.configuration(address))?;
    let config = Config::load(&config_file)?;
    print(&format!(
        "This is a simulation. The pipeline is the real one; Kafka, both metastores and the workload are stand-ins.\n\
         Metrics: http://{address}/metrics\n\
         Status:  hivereplay status --config {}\n\n",
        config_file.display()
    ));

    let [orders, payments] = tables();
    let writer = &sandbox.source.writer;
    writer.create_database(&orders.database).await?;
    writer.create_table(&orders, true).await?;
    writer.create_table(&payments, false).await?;
    let directory = Arc::new(StateDir::open(&config.state_dir)?);
    let token = directory.token()?;
    let pipeline = Pipeline::start(&config, &RealParts { config: &config, directory }).await?;
    let observer = pipeline.observer.clone();
    let show = async {
        tokio::select! {
            failed = web::serve(listener, observer.clone(), token) => Ok(failed?),
            outcome = perform(&sandbox, &observer.policies[0], duration) => outcome,
        }
    };
    pipeline.run_until(show).await
}

async fn perform(sandbox: &Sandbox, board: &Board, duration: Duration) -> Outcome<()> {
    timeout(CATCH_UP_LIMIT, board.until_caught_up()).await?;
    print("  time  committed  replayed       RPO   latency  state\n");
    let start = Instant::now();
    let committed = std::cell::Cell::new(0);
    let sell = async {
        let mut order = 0;
        while start.elapsed() < duration {
            order += 1;
            committed.set(committed.get() + u64::from(place_order(&sandbox.source.writer, order).await?));
            sleep(BETWEEN_ORDERS).await;
        }
        Ok(timeout(CATCH_UP_LIMIT, board.until_caught_up()).await?)
    };
    let disrupt = async {
        for (down, news) in [(true, "goes down; the source keeps committing"), (false, "is back")] {
            sleep(duration * 3 / 10).await;
            sandbox.target.server.set_down(down);
            print(&format!("        -- the target's metastore {news} --\n"));
        }
        Outcome::Ok(())
    };
    let report = async {
        let mut ticks = interval((duration / 20).clamp(Duration::from_millis(100), Duration::from_secs(1)));
        loop {
            ticks.tick().await;
            print(&line(board, start, committed.get()));
        }
    };
    tokio::select! {
        outcome = async { tokio::try_join!(sell, disrupt) } => outcome.map(drop)?,
        () = report => {}
    }
    print(&(line(board, start, committed.get()) + "\n"));
    compare(sandbox).await
}

/// One transaction over both tables. Returns whether it committed.
async fn place_order(writer: &Writer, order: u64) -> crate::error::Result<bool> {
    let txn = writer.begin().await?;
    let regions = [Some(["north", "south", "west"][order as usize % 3].to_owned()), None];
    for (table, partition) in tables().into_iter().zip(regions) {
        let rows = vec![format!("order {order}")];
        writer.write(txn, &Statement { table, partition, kind: FolderKind::Delta, number: 0, rows }, true).await?;
    }
    let commits = !order.is_multiple_of(ABORT_EVERY);
    if commits { writer.commit(txn).await } else { writer.abort(txn).await }.map(|()| commits)
}

fn line(board: &Board, start: Instant, committed: u64) -> String {
    let status = board.status();
    let shown = |value: Option<f64>| value.map_or("-".into(), seconds);
    let (rpo, latency) = (shown(status.rpo_seconds), shown(status.last_write.map(|write| write.latency_seconds)));
    let cause =
        status.reason.as_deref().and_then(|reason| reason.split(':').next()).map(|service| format!(" for {service}"));
    let (elapsed, replayed) = (start.elapsed().as_secs_f64(), status.transactions_applied);
    format!(
        "{elapsed:5.1}s {committed:10} {replayed:9} {rpo:>9} {latency:>9}  {}{}\n",
        status.state,
        cause.unwrap_or_default()
    )
}

async fn compare(sandbox: &Sandbox) -> Outcome<()> {
    for table in tables() {
        let (theirs, ours) = (sandbox.source.read(&table).await?.rows, sandbox.target.read(&table).await?.rows);
        if theirs != ours {
            return Err(
                format!("{table} has {} rows on the source and {} on the target", theirs.len(), ours.len()).into()
            );
        }
        print(&format!("{table}: the target has the same {} rows as the source\n", ours.len()));
    }
    Ok(())
}
