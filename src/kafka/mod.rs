//! The topic that carries a source's events.

mod client;

use async_trait::async_trait;

use crate::error::{Result, Service};
pub use client::KafkaTopic;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Received {
    pub offset: i64,
    pub value: Vec<u8>,
}

/// One ordered partition. Every method creates the topic if it is missing.
#[async_trait]
pub trait Topic: Send + Sync {
    fn service(&self) -> &Service;

    /// The offsets that the topic holds.
    async fn offsets(&self) -> Result<std::ops::Range<i64>>;

    /// Returns once every record is stored, in order. After a failure, any of them may be.
    async fn publish(&self, values: &[String]) -> Result<()>;

    /// Reads from `offset` on, or from the oldest record if the topic does not hold that offset.
    async fn subscribe(&self, offset: i64) -> Result<Box<dyn Subscription>>;
}

#[async_trait]
pub trait Subscription: Send {
    /// Waits for a record, and returns it with those that have also arrived. Not to be used again after a failure.
    async fn receive(&mut self) -> Result<Vec<Received>>;
}
