//! The failure of a call to a metastore, a store, Kafka or the state directory.

use std::fmt::Display;
use std::sync::Arc;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// No answer came, so the call may or may not have taken effect.
    Unreachable,
    NotFound,
    AlreadyExists,
    /// The service answered with any other error.
    Refused,
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{service}: {message}")]
pub struct ServiceError {
    pub service: Service,
    pub kind: ErrorKind,
    pub message: String,
}

pub type Result<T, E = ServiceError> = std::result::Result<T, E>;

/// A service as operators see it named, such as `metastore primary`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Service(Arc<str>);

impl Service {
    pub fn new(kind: &str, name: &str) -> Self {
        Self(format!("{kind} {name}").into())
    }

    pub fn error(&self, kind: ErrorKind, message: impl Display) -> ServiceError {
        ServiceError { service: self.clone(), kind, message: message.to_string() }
    }

    pub fn unreachable(&self, message: impl Display) -> ServiceError {
        self.error(ErrorKind::Unreachable, message)
    }

    pub fn refused(&self, message: impl Display) -> ServiceError {
        self.error(ErrorKind::Refused, message)
    }
}

impl Display for Service {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

pub trait Tolerate<T> {
    /// Turns an error of this kind into `None`.
    fn tolerate(self, kind: ErrorKind) -> Result<Option<T>>;
}

impl<T> Tolerate<T> for Result<T> {
    fn tolerate(self, kind: ErrorKind) -> Result<Option<T>> {
        match self {
            Err(error) if error.kind == kind => Ok(None),
            other => other.map(Some),
        }
    }
}
