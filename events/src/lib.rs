//! Hive metastore events and their wire formats. Nothing here does I/O.
//!
//! A Kafka [`record`] carries an [`Event`], whose message decodes to a [`Change`], whose images are [`objects`]
//! over [`thrift`] values.

mod change;
mod event;
mod ids;
pub mod message;
pub mod objects;
pub mod partition_name;
pub mod record;
pub mod thrift;

pub use change::Change;
pub use event::{Event, Notification, WriteInfo};
pub use ids::{EventId, TableName, TxnId, WriteId};

/// Why some input could not be decoded.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(String);

impl DecodeError {
    pub fn new(reason: impl std::fmt::Display) -> Self {
        Self(reason.to_string())
    }

    /// Says in which part of the input the fault lies.
    fn within(self, part: &str) -> Self {
        Self(format!("{part}: {}", self.0))
    }
}
