//! `log`: through the daemon if it runs, since it holds the lock, and otherwise from the state directory.

use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::client::{Answer, Client};
use super::status::time;
use super::{CliError, Output, block_on, printable};
use crate::config::Config;
use crate::error::Result;
use crate::ingest::Rejects;
use crate::log::{SegmentedLog, SledStore, StateDir};
use crate::web::history::{LoggedEvent, RejectedRecord, Search};

/// A search may have to read the whole log.
const PATIENCE: Duration = Duration::from_secs(600);
const SHOWN_PAYLOAD_CHARS: usize = 300;

#[derive(clap::Args)]
pub struct Arguments {
    /// The cluster whose events to read, if there are several
    #[arg(long, value_name = "CLUSTER")]
    source: Option<String>,
    /// Show the Kafka records that could not be used
    #[arg(long, conflicts_with = "Search")]
    rejected: bool,
    #[command(flatten)]
    search: Search,
    #[command(flatten)]
    output: Output,
}

pub fn show(config: &Config, arguments: &Arguments) -> Result<(), CliError> {
    let source = choose_source(config, arguments.source.as_deref())?;
    if arguments.rejected {
        let records = ask_or_read(config, &format!("sources/{source}/rejected"), &[], async |directory| {
            let rejects = Rejects::open(source, Arc::new(SledStore::of_source(&directory, source))).await?;
            Ok(rejects.list().await?.into_iter().map(RejectedRecord::from).collect())
        })?;
        arguments.output.print(&records, |records| {
            or_note(records.iter().map(describe_rejected).collect(), "no record was rejected")
        });
    } else {
        let events =
            ask_or_read(config, &format!("sources/{source}/events"), &query(&arguments.search), async |directory| {
                arguments.search.run(&SegmentedLog::open(&directory, source, config.log)?).await
            })?;
        arguments.output.print(&events, |events| {
            or_note(events.iter().map(describe_event).collect(), "no event in the log matches")
        });
    }
    Ok(())
}

fn choose_source<'a>(config: &'a Config, wanted: Option<&str>) -> Result<&'a str, CliError> {
    let names: Vec<&str> = config.sources().map(|(name, ..)| &**name).collect();
    let chosen = match (wanted, names.as_slice()) {
        (_, []) => {
            return Err(CliError::Usage("no cluster in the configuration has events, so there is no log".into()));
        }
        (None, [only]) => Some(only),
        (wanted, _) => names.iter().find(|name| Some(**name) == wanted),
    };
    chosen.copied().ok_or_else(|| CliError::Usage(format!("give --source with one of: {}", names.join(", "))))
}

fn query(search: &Search) -> Vec<(String, String)> {
    let Ok(serde_json::Value::Object(fields)) = serde_json::to_value(search) else {
        unreachable!("a search is a struct")
    };
    let given = fields.into_iter().filter(|(_, value)| !value.is_null());
    given.map(|(name, value)| (name, value.as_str().map_or_else(|| value.to_string(), str::to_owned))).collect()
}

fn ask_or_read<T: DeserializeOwned>(
    config: &Config,
    path: &str,
    query: &[(String, String)],
    read: impl AsyncFnOnce(Arc<StateDir>) -> Result<Vec<T>>,
) -> Result<Vec<T>, CliError> {
    match Client::new(config).get(path, query, PATIENCE)? {
        Answer::Done(found) | Answer::TimedOut(found) => Ok(found),
        Answer::Absent(_) => block_on(async { Ok(read(Arc::new(StateDir::open_existing(&config.state_dir)?)).await?) }),
    }
}

fn or_note(text: String, note: &str) -> String {
    if text.is_empty() {
        eprintln!("{note}");
    }
    text
}

fn describe_event(event: &LoggedEvent) -> String {
    let LoggedEvent { event_id, event_type, summary, .. } = event;
    let line =
        format!("{event_id:>8}  {}  {event_type:<26} {:<24} {summary}", time(event.time), event.subjects.join(","));
    printable(line.trim_end()) + "\n"
}

fn describe_rejected(record: &RejectedRecord) -> String {
    let start: String = record.payload.chars().take(SHOWN_PAYLOAD_CHARS).collect();
    format!("offset {}: {}\n  {}\n", record.offset, printable(&record.reason), printable(&start))
}
