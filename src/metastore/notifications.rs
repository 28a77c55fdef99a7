//! The notification log and the write log.

use hivereplay_events::thrift::Struct;
use hivereplay_events::{EventId, Notification, TxnId, WriteInfo};

use super::Metastore;
use crate::error::Result;

pub const LISTENERS_SETTING: &str = "hive.metastore.transactional.event.listeners";
pub const LISTENER: &str = "org.apache.hive.hcatalog.listener.DbNotificationListener";

impl Metastore {
    /// A metastore without the listener logs nothing, and would pass for an idle one.
    pub async fn check_listener(&self) -> Result<()> {
        if self.setting(LISTENERS_SETTING).await?.contains("DbNotificationListener") {
            return Ok(());
        }
        Err(self.service.refused(format!("it logs no events; add {LISTENER} to {LISTENERS_SETTING}, and restart it")))
    }

    pub async fn newest_event_id(&self) -> Result<EventId> {
        let reply = self.call("get_current_notificationEventId", Struct::new(), &[]).await?;
        reply.child(0).and_then(|newest| newest.integer(1)).map(EventId).ok_or_else(|| self.malformed("no event id"))
    }

    /// Events that were cleaned away are left out without a word, so callers check that the ids follow on.
    pub async fn events_after(&self, after: EventId, limit: usize) -> Result<Vec<Notification>> {
        let request = Struct::new().with(1, after).with(2, limit as i32);
        let reply = self.request("get_next_notification", request, &[]).await?;
        reply.children(1).map(|event| Notification::from_thrift(event).map_err(|error| self.malformed(error))).collect()
    }

    /// The event with this id, unless it was cleaned away.
    pub async fn event(&self, id: EventId) -> Result<Option<Notification>> {
        Ok(self.events_after(id.previous(), 1).await?.into_iter().find(|event| event.event_id == id))
    }

    pub async fn writes_of(&self, txn: TxnId) -> Result<Vec<WriteInfo>> {
        let arguments = Struct::new().with(1, Struct::new().with(1, txn));
        let reply = self.call("get_all_write_event_info", arguments, &[]).await?;
        Ok(reply.children(0).map(WriteInfo::from_thrift).collect())
    }
}
