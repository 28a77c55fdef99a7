//! Searches a source's event log, for the API and for `log` without a daemon.

use std::collections::VecDeque;

use chrono::{DateTime, Utc};
use hivereplay_events::{Change, Event, EventId, TableName, WriteInfo};
use serde::{Deserialize, Serialize};

use crate::clock::date_time;
use crate::error::Result;
use crate::ingest::Rejected;
use crate::log::EventLog;

pub const MAX_LIMIT: u32 = 10_000;
const PAGE: usize = 1000;

#[derive(Debug, Clone, Serialize, Deserialize, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Search {
    /// Show the first matches from this event on, instead of the latest ones
    #[arg(long, value_name = "EVENT_ID")]
    pub from: Option<i64>,
    /// Show at most this many events
    #[arg(long, short = 'n', default_value_t = default_limit(), value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_LIMIT)))]
    #[serde(default = "default_limit")]
    pub limit: u32,
    /// Only events of this database, or of this table
    #[arg(long, value_name = "DB[.TABLE]")]
    pub table: Option<String>,
    /// Only events of this type, such as COMMIT_TXN
    #[arg(long = "type", value_name = "TYPE")]
    #[serde(rename = "type")]
    pub event_type: Option<String>,
    /// Only the open, allocations and end of this source transaction
    #[arg(long, value_name = "ID")]
    pub txn: Option<i64>,
}

fn default_limit() -> u32 {
    50
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LoggedEvent {
    pub event_id: i64,
    pub time: DateTime<Utc>,
    pub event_type: String,
    /// Tables, or a database.
    pub subjects: Vec<String>,
    pub summary: String,
    pub files: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RejectedRecord {
    pub offset: i64,
    pub reason: String,
    pub payload: String,
}

impl From<Rejected> for RejectedRecord {
    fn from(Rejected { offset, reason, payload }: Rejected) -> Self {
        Self { offset, reason, payload: String::from_utf8_lossy(&payload).into_owned() }
    }
}

impl Search {
    /// The matches, oldest first.
    pub async fn run(&self, log: &dyn EventLog) -> Result<Vec<LoggedEvent>> {
        let Some(span) = *log.span().borrow() else { return Ok(Vec::new()) };
        let limit = self.limit.min(MAX_LIMIT) as usize;
        if let Some(from) = self.from {
            return self.matches(log, EventId(from).previous().max(span.start), span.head, limit).await;
        }
        let (mut found, mut end) = (VecDeque::new(), span.head);
        while found.len() < limit && end > span.start {
            let after = EventId(end.0 - PAGE as i64).max(span.start);
            let page = self.matches(log, after, end, PAGE).await?;
            page.into_iter().rev().take(limit - found.len()).for_each(|event| found.push_front(event));
            end = after;
        }
        Ok(found.into())
    }

    async fn matches(
        &self,
        log: &dyn EventLog,
        mut after: EventId,
        end: EventId,
        limit: usize,
    ) -> Result<Vec<LoggedEvent>> {
        let mut found = Vec::new();
        while after < end && found.len() < limit {
            let events = log.read(after, PAGE.min((end.0 - after.0) as usize)).await?;
            after = events.last().map_or(end, Event::id);
            found.extend(events.iter().filter_map(|event| self.describe_match(event)).take(limit - found.len()));
        }
        Ok(found)
    }

    fn describe_match(&self, event: &Event) -> Option<LoggedEvent> {
        let row = &event.notification;
        let writes = event.writes.as_deref().unwrap_or_default();
        let mut subjects: Vec<String> = writes.iter().map(|write| write.table_name().to_string()).collect();
        subjects.extend(row.db_name.as_ref().map(|database| match &row.table_name {
            Some(table) => TableName::new(database, table).to_string(),
            None => database.to_lowercase(),
        }));
        subjects.sort();
        subjects.dedup();
        let concerns = |wanted: &String| {
            let names =
                subjects.iter().flat_map(|subject| [subject.as_str(), subject.split('.').next().unwrap_or_default()]);
            names.into_iter().any(|name| name.eq_ignore_ascii_case(wanted))
        };
        if !self.table.as_ref().is_none_or(concerns)
            || !self.event_type.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(&row.event_type))
        {
            return None;
        }
        let change = Change::decode(row);
        self.txn.is_none_or(|txn| change.as_ref().is_ok_and(|change| is_of_txn(change, txn))).then(|| LoggedEvent {
            event_id: row.event_id.0,
            time: date_time(event.earliest_time()),
            event_type: row.event_type.clone(),
            summary: change.map_or_else(|error| format!("cannot decode {error}"), |change| summary(&change, writes)),
            files: writes.iter().flat_map(WriteInfo::file_uris).map(str::to_owned).collect(),
            subjects,
        })
    }
}

fn is_of_txn(change: &Change, wanted: i64) -> bool {
    match change {
        Change::Open(txns) => (txns.start().0..=txns.end().0).contains(&wanted),
        Change::Allocate { ids, .. } => ids.iter().any(|(txn, _)| txn.0 == wanted),
        Change::Commit(txn) | Change::Abort(txn) => txn.0 == wanted,
        _ => false,
    }
}

fn summary(change: &Change, writes: &[WriteInfo]) -> String {
    let truncating = |truncate: &bool| if *truncate { ", truncate" } else { "" };
    match change {
        Change::Open(txns) if txns.start() == txns.end() => format!("transaction {}", txns.start()),
        Change::Open(txns) => format!("transactions {} to {}", txns.start(), txns.end()),
        Change::Allocate { ids, .. } => {
            ids.iter().map(|(txn, id)| format!("transaction {txn}, write {id}")).collect::<Vec<_>>().join("; ")
        }
        Change::Commit(txn) => {
            format!("transaction {txn}, {} file(s)", writes.iter().map(|write| write.files.len()).sum::<usize>())
        }
        Change::Abort(txn) => format!("transaction {txn}"),
        Change::AlterTable { before, after, .. } if before.name() != after.name() => {
            format!("renamed from {}", before.name())
        }
        Change::AlterTable { truncate, write_id, .. } => format!("write {write_id}{}", truncating(truncate)),
        Change::AddPartitions { partitions, .. } => format!("{} partition(s)", partitions.len()),
        Change::AlterPartitions { partitions, truncate, write_id, .. } => {
            format!("write {write_id}, {} partition(s){}", partitions.len(), truncating(truncate))
        }
        Change::ColumnStatistics { statistics, write_id, .. } => {
            format!("write {write_id} {}", statistics.partition()).trim().into()
        }
        _ => String::new(),
    }
}
