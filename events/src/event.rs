//! An event as the metastore logs it, and what the relay adds to it.

use serde::{Deserialize, Serialize};

use crate::thrift::Struct;
use crate::{DecodeError, EventId, TableName, WriteId};

/// A row of the notification log, under the field names of Hive's `NotificationEvent`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notification {
    pub event_id: EventId,
    /// Whole seconds, on the metastore's clock.
    pub event_time: i64,
    pub event_type: String,
    pub cat_name: Option<String>,
    pub db_name: Option<String>,
    pub table_name: Option<String>,
    pub message_format: Option<String>,
    pub message: String,
}

impl Notification {
    pub fn from_thrift(fields: &Struct) -> Result<Self, DecodeError> {
        let text = |id| fields.text(id).map(str::to_owned);
        let missing = |name| DecodeError::new(format!("a notification lacks its {name}"));
        Ok(Self {
            event_id: EventId(fields.integer(1).ok_or_else(|| missing("id"))?),
            event_time: fields.integer(2).ok_or_else(|| missing("time"))?,
            event_type: text(3).ok_or_else(|| missing("type"))?,
            db_name: text(4),
            table_name: text(5),
            message: text(6).unwrap_or_default(),
            message_format: text(7),
            cat_name: text(8),
        })
    }

    pub fn to_thrift(&self) -> Struct {
        Struct::new()
            .with(1, self.event_id)
            .with(2, self.event_time as i32)
            .with(3, &self.event_type)
            .with_optional(4, self.db_name.as_ref())
            .with_optional(5, self.table_name.as_ref())
            .with(6, &self.message)
            .with_optional(7, self.message_format.as_ref())
            .with_optional(8, self.cat_name.as_ref())
    }

    pub fn is_commit(&self) -> bool {
        self.event_type == "COMMIT_TXN"
    }

    /// Tells this event from another of the same id, as a metastore that was restored from a backup would log.
    pub fn fingerprint(&self) -> u32 {
        crc32fast::hash(format!("{} {} {}", self.event_time, self.event_type, self.message).as_bytes())
    }

    /// Whether two rows tell of the same happening. The message is left out: a producer may encode it anew.
    pub fn is_same_event(&self, other: &Self) -> bool {
        let same_body = || match (crate::message::Body::of(self), crate::message::Body::of(other)) {
            (Ok(ours), Ok(theirs)) => ours == theirs,
            _ => false,
        };
        (self.event_id, self.event_time, &self.event_type) == (other.event_id, other.event_time, &other.event_type)
            && (self.message == other.message || same_body())
    }
}

/// The files that one transaction wrote to one table or partition.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WriteInfo {
    pub write_id: WriteId,
    pub database: String,
    pub table: String,
    /// In Hive's form, `uri#checksum#cmroot#subdir`, of which only the URI is required.
    pub files: Vec<String>,
}

impl WriteInfo {
    pub fn from_thrift(fields: &Struct) -> Self {
        let text = |id| fields.text(id).unwrap_or_default();
        Self {
            write_id: WriteId(fields.integer(1).unwrap_or_default()),
            database: text(2).to_owned(),
            table: text(3).to_owned(),
            files: text(4).split(']').map(str::trim).filter(|file| !file.is_empty()).map(str::to_owned).collect(),
        }
    }

    pub fn table_name(&self) -> TableName {
        TableName::new(&self.database, &self.table)
    }

    pub fn file_uris(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(|file| file.split_once('#').map_or(file.as_str(), |(uri, _)| uri))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Event {
    pub notification: Notification,
    /// A commit's files. `None` until someone has asked the source.
    pub writes: Option<Vec<WriteInfo>>,
    /// Milliseconds since the epoch at which the event did not exist yet.
    pub not_before: Option<i64>,
}

impl Event {
    pub fn bare(notification: Notification) -> Self {
        Self { notification, writes: None, not_before: None }
    }

    pub fn id(&self) -> EventId {
        self.notification.event_id
    }

    /// The earliest millisecond at which it can have happened, so that a latency counted from it is never too small.
    pub fn earliest_time(&self) -> i64 {
        let second = self.notification.event_time.saturating_mul(1000);
        self.not_before.map_or(second, |bound| bound.clamp(second, second.saturating_add(999)))
    }
}
