//! A Hive metastore's calls, over any [`Transport`]. Only this module knows their names and field ids.

mod catalog;
mod notifications;
mod tcp;
mod transactions;
mod visibility;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use async_trait::async_trait;
use hivereplay_events::thrift::Struct;
use hivereplay_events::thrift::binary::{Message, MessageKind};
use tokio::sync::OnceCell;

use crate::error::{ErrorKind, Result, Service};
pub use notifications::{LISTENER, LISTENERS_SETTING, Page};
pub use tcp::{TcpTransport, read_message};
pub use transactions::{Replay, WriteNotice};
pub use visibility::Visibility;

/// Carries one call and its answer. An error means that the outcome is unknown.
#[async_trait]
pub trait Transport: Send + Sync {
    async fn exchange(&self, call: Message) -> std::io::Result<Message>;
}

#[derive(Clone)]
pub struct Metastore {
    service: Service,
    transport: Arc<dyn Transport>,
    catalog: Arc<OnceCell<String>>,
    /// How many events make a reply of a convenient size.
    page_size: Arc<AtomicUsize>,
}

/// The exceptions of a call that callers tell apart, by field id.
type Throws = &'static [(i16, ErrorKind)];

impl Metastore {
    pub fn new(cluster: &str, transport: Arc<dyn Transport>) -> Self {
        Self {
            service: Service::new("metastore", cluster),
            transport,
            catalog: Arc::default(),
            page_size: Arc::new(notifications::FIRST_PAGE.into()),
        }
    }

    pub fn service(&self) -> &Service {
        &self.service
    }

    /// Makes any call. The result, if there is one, is field 0 of the reply.
    pub async fn call(&self, method: &str, arguments: Struct, throws: Throws) -> Result<Struct> {
        let call = Message { kind: MessageKind::Call, method: method.to_owned(), sequence: 0, body: arguments };
        let reply = self.transport.exchange(call).await.map_err(|error| self.service.unreachable(error))?;
        if reply.kind == MessageKind::Exception {
            return Err(self.service.refused(explain(method, reply.body.text(1).unwrap_or_default())));
        }
        let Some(thrown) = reply.body.fields().map(|(id, _)| id).find(|id| *id != 0) else {
            return Ok(reply.body);
        };
        let kind = throws.iter().find(|(id, _)| *id == thrown).map_or(ErrorKind::Refused, |(_, kind)| *kind);
        let reason = reply.body.child(thrown).and_then(|exception| exception.text(1)).unwrap_or("no reason given");
        Err(self.service.error(kind, format!("{method}: {}", reason.lines().next().unwrap_or_default())))
    }

    /// Makes a call that takes one request and gives one response, or nothing.
    pub async fn request(&self, method: &str, request: Struct, throws: Throws) -> Result<Struct> {
        Ok(self.call(method, Struct::new().with(1, request), throws).await?.take_child(0).unwrap_or_default())
    }

    fn malformed(&self, what: impl std::fmt::Display) -> crate::error::ServiceError {
        self.service.refused(format!("the reply is malformed: {what}"))
    }
}

/// Adds the likely cause to failures for which Hive gives none.
fn explain(method: &str, reason: &str) -> String {
    let hint = if reason.starts_with("Invalid method name") {
        "; hivereplay needs Hive 4"
    } else if method.contains("notification") {
        "; see the metastore's log, and check that this user and host are listed in hadoop.proxyuser.<user>.hosts"
    } else {
        "; see the metastore's log"
    };
    format!("{method}: {reason}{hint}")
}

/// The user whom the metastore and HDFS see, chosen as Hadoop's own clients choose.
pub fn user_name() -> String {
    std::env::var("HADOOP_USER_NAME").unwrap_or_else(|_| whoami::username())
}

pub fn host_name() -> String {
    whoami::fallible::hostname().unwrap_or_else(|_| "unknown".into())
}
