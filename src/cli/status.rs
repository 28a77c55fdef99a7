//! `status` and `wait`.

use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};

use super::client::{Answer, Client};
use super::{CliError, Output, printable};
use crate::config::Config;
use crate::status::{PolicyState, PolicyStatus, Status, TableNote};

const PATIENCE: Duration = Duration::from_secs(10);
const RECONNECT_PAUSE: Duration = Duration::from_millis(25);
const LISTED_TABLES: usize = 20;

pub fn show(config: &Config, policy: Option<&str>, output: Output) -> Result<(), CliError> {
    policy.map(|name| check_policy(config, name)).transpose()?;
    let mut status: Status = match Client::new(config).get("status", &[], PATIENCE)? {
        Answer::Done(status) | Answer::TimedOut(status) => status,
        Answer::Absent(error) => return Err(error),
    };
    if let Some(name) = policy {
        status.policies.retain(|policy| policy.name == name);
        let unknown =
            || CliError::Failed(format!("the running daemon has no policy `{name}`; restart it to take the policy up"));
        let source = status.policies.first().ok_or_else(unknown)?.source.clone();
        status.sources.retain(|candidate| candidate.name == source);
    }
    output.print(&status, describe);
    Ok(())
}

/// Outlasts a daemon that is starting or restarting. A later call asks for more, so it is never a weaker promise.
pub fn wait(config: &Config, policy: &str, timeout: Duration, output: Output) -> Result<(), CliError> {
    check_policy(config, policy)?;
    let (client, deadline) = (Client::new(config), Instant::now() + timeout);
    loop {
        let left = deadline.saturating_duration_since(Instant::now());
        let query = [("timeout".to_owned(), format!("{}ms", left.as_millis()))];
        match client.get::<PolicyStatus>(&format!("policies/{policy}/wait"), &query, left + PATIENCE)? {
            Answer::Done(status) => {
                output.print(&status, |status| format!("{} has caught up\n", status.name));
                return Ok(());
            }
            Answer::TimedOut(status) => {
                output.print(&status, describe_policy);
                let timeout = humantime::format_duration(timeout);
                return Err(CliError::Failed(format!(
                    "{policy} has not caught up in {timeout}: it is {}",
                    status.state
                )));
            }
            Answer::Absent(error) if left.is_zero() => return Err(error),
            Answer::Absent(_) => std::thread::sleep(RECONNECT_PAUSE),
        }
    }
}

fn check_policy(config: &Config, name: &str) -> Result<(), CliError> {
    let names: Vec<&str> = config.policies.iter().map(|policy| &**policy.name.get_ref()).collect();
    match names.as_slice() {
        _ if names.contains(&name) => Ok(()),
        [] => Err(CliError::Usage(format!("there is no policy `{name}`: the configuration has none"))),
        _ => Err(CliError::Usage(format!("there is no policy `{name}`; use one of: {}", names.join(", ")))),
    }
}

fn describe(status: &Status) -> String {
    let mut sections: Vec<String> = status.policies.iter().map(describe_policy).collect();
    for source in &status.sources {
        let id = |id: Option<i64>| id.map_or("unknown".into(), |id| id.to_string());
        let mut text = format!("Source {}\n", source.name);
        text +=
            &row("Events", &format!("newest {}, logged {}", id(source.newest_event_id), id(source.logged_event_id)));
        if source.rejected_records > 0 {
            text += &row(
                "Rejected",
                &format!("{} Kafka record(s); see `hivereplay log --rejected`", source.rejected_records),
            );
        }
        sections.push(text);
    }
    for problem in &status.problems {
        sections.push(format!(
            "Failing since {}: {}, for {}\n  {}\n",
            time(problem.since),
            problem.service,
            problem.task,
            printable(&problem.error)
        ));
    }
    if status.policies.is_empty() {
        sections.insert(0, "No policies are configured.\n".into());
    }
    sections.join("\n")
}

fn describe_policy(policy: &PolicyStatus) -> String {
    let mut text = format!("Policy {}: {} -> {}\n", policy.name, policy.source, policy.target);
    text += &row("State", &state(policy));
    let objective = seconds(policy.rpo_objective_seconds);
    text += &row(
        "RPO",
        &match policy.rpo_seconds.zip(policy.replicated_through) {
            Some((rpo, through)) => {
                let verdict = if rpo > policy.rpo_objective_seconds { "OVER its" } else { "within its" };
                format!("{}, {verdict} objective of {objective}; replicated through {}", seconds(rpo), time(through))
            }
            None => format!("unknown, as the target has no whole copy yet; the objective is {objective}"),
        },
    );
    text += &row("Lag", &format!("{} event(s)", policy.lag_events));
    match &policy.last_write {
        None => text += &row("Last write", "none replayed yet"),
        Some(write) => {
            text += &row("Last write", &format!("transaction {} on {}", write.transaction_id, write.tables.join(", ")));
            text += &row("  on the source", &time(write.source_committed_at));
            text += &row("  on the target", &time(write.target_committed_at));
            text += &row("  latency", &seconds(write.latency_seconds));
        }
    }
    let (held, unprotected) = (&policy.held_tables, &policy.unprotected_tables);
    text += &row("Tables", &format!("{}; {} held, {} unprotected", policy.tables, held.len(), unprotected.len()));
    text += &(notes("  held", held) + &notes("  unprotected", unprotected));
    if policy.state == PolicyState::Held {
        text += "  \"Held tables\" in the operating guide says how each kind of hold ends.\n";
    }
    text
}

fn state(policy: &PolicyStatus) -> String {
    policy
        .reason
        .as_ref()
        .map_or(policy.state.to_string(), |reason| format!("{} ({})", policy.state, printable(reason)))
}

fn notes(label: &str, notes: &[TableNote]) -> String {
    let listed = notes.iter().take(LISTED_TABLES).map(|note| row(label, &format!("{}: {}", note.table, note.reason)));
    let rest = notes.len().checked_sub(LISTED_TABLES).filter(|rest| *rest > 0);
    listed.chain(rest.map(|rest| row(label, &format!("and {rest} more, which --json lists")))).collect()
}

fn row(label: &str, value: &str) -> String {
    format!("  {label:<17}{}\n", printable(value))
}

pub fn time(instant: DateTime<Utc>) -> String {
    instant.format("%Y-%m-%d %H:%M:%S%.3f UTC").to_string()
}

pub fn seconds(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{:.0} ms", seconds * 1000.0),
        ..60.0 => format!("{seconds:.1} s"),
        _ => humantime::format_duration(Duration::from_secs(seconds as u64)).to_string(),
    }
}
