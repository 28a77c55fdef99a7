//! The command line. Results go to standard output, and everything else to standard error.

mod client;
mod daemon;
mod demo;
mod log;
mod status;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand, ValueEnum};
use tracing_subscriber::EnvFilter;

use crate::config::{Config, ConfigError};
use crate::error::ServiceError;

const EXAMPLES: &str = "Examples:
  hivereplay demo                        see it work, with nothing to set up
  hivereplay run --config config.toml    start the daemon
  hivereplay status                      what would a failover lose now?
  hivereplay wait sales --timeout 5m     block until the target has caught up
  hivereplay log --table sales.orders    the latest events of one table";

/// Keeps a second Hive warehouse seconds behind the first.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
struct Cli {
    /// The configuration file
    #[arg(long, global = true, value_name = "FILE", default_value = "/etc/hivereplay/config.toml")]
    config: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon
    Run(Logging),
    /// Only publish the sources' events to Kafka
    Relay(Logging),
    /// Show each policy's state, last write transaction, latency, RPO and held tables
    Status {
        policy: Option<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Exit 0 once all that the source has committed by now is readable on the target
    Wait {
        policy: String,
        /// Exit 1 after this long
        #[arg(long, default_value = "60s", value_parser = parse_duration)]
        timeout: Duration,
        #[command(flatten)]
        output: Output,
    },
    /// Read and search the event log
    Log(log::Arguments),
    /// Run the whole pipeline on simulated clusters
    Demo {
        #[arg(long, default_value = "10s", value_parser = parse_duration)]
        duration: Duration,
    },
}

#[derive(clap::Args)]
struct Logging {
    /// The form of the log on standard error; RUST_LOG sets its level
    #[arg(long, value_enum, default_value_t = LogFormat::Text)]
    log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, clap::Args)]
struct Output {
    /// Print JSON, the stable form for scripts
    #[arg(long)]
    json: bool,
}

impl Output {
    fn print<T: serde::Serialize>(self, value: &T, as_text: impl FnOnce(&T) -> String) {
        let json = || serde_json::to_string_pretty(value).expect("reports have only text keys") + "\n";
        print(&if self.json { json() } else { as_text(value) });
    }
}

/// Unlike `print!`, takes it calmly when the reader has gone, as `head` does.
fn print(text: &str) {
    std::io::stdout().write_all(text.as_bytes()).ok();
}

/// Text from a cluster or a topic, made safe for a terminal.
fn printable(text: &str) -> String {
    text.chars().flat_map(|c| if c.is_control() { c.escape_default().collect() } else { vec![c] }).collect()
}

fn parse_duration(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    let duration = humantime::parse_duration(text).map_err(|error| format!("{error}; write it as 90s, 5m or 2h"))?;
    if duration > YEAR { Err("that is more than a year".into()) } else { Ok(duration) }
}

#[derive(Debug, thiserror::Error)]
enum CliError {
    #[error("{0}")]
    Failed(String),
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Config(#[from] ConfigError),
}

impl From<ServiceError> for CliError {
    fn from(error: ServiceError) -> Self {
        Self::Failed(error.to_string())
    }
}

pub fn main() -> ExitCode {
    let Err(error) = dispatch(Cli::parse()) else { return ExitCode::SUCCESS };
    eprintln!("hivereplay: {error}");
    ExitCode::from(match error {
        CliError::Failed(_) => 1,
        CliError::Usage(_) => 2,
        CliError::Config(_) => 78,
    })
}

fn dispatch(Cli { config: path, command }: Cli) -> Result<(), CliError> {
    let config = || Config::load(&path);
    match command {
        Command::Run(logging) => {
            logging.start("info");
            block_on(daemon::run(config()?))
        }
        Command::Relay(logging) => {
            logging.start("info");
            block_on(daemon::relay(config()?, &path))
        }
        Command::Status { policy, output } => status::show(&config()?, policy.as_deref(), output),
        Command::Wait { policy, timeout, output } => status::wait(&config()?, &policy, timeout, output),
        Command::Log(arguments) => log::show(&config()?, &arguments),
        Command::Demo { duration } => {
            Logging { log_format: LogFormat::Text }.start("off");
            block_on(demo::run(duration))
        }
    }
}

fn block_on<T>(work: impl Future<Output = Result<T, CliError>>) -> Result<T, CliError> {
    let runtime = tokio::runtime::Runtime::new().map_err(|error| CliError::Failed(format!("cannot start: {error}")))?;
    let outcome = runtime.block_on(work);
    // A thread may be waiting for a broker that is down, and holds nothing that must be saved.
    runtime.shutdown_timeout(Duration::from_millis(500));
    outcome
}

impl Logging {
    /// The libraries stay quiet by default: they repeat, at every retry, what is reported once here.
    fn start(&self, level: &str) {
        let filter =
            EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(format!("hivereplay={level}")));
        let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_target(false);
        match self.log_format {
            LogFormat::Text => logger.with_ansi(std::io::stderr().is_terminal()).init(),
            LogFormat::Json => logger.json().flatten_event(true).with_span_list(false).init(),
        }
    }
}
