//! The notification log and the write log.

use std::sync::atomic::Ordering;

use hivereplay_events::thrift::Struct;
use hivereplay_events::{EventId, Notification, TxnId, WriteInfo};

use super::Metastore;
use crate::error::Result;

pub const LISTENERS_SETTING: &str = "hive.metastore.transactional.event.listeners";
pub const LISTENER: &str = "org.apache.hive.hcatalog.listener.DbNotificationListener";

pub(super) const FIRST_PAGE: usize = 100;
/// The relay reads its last event again with each page, so it needs room for one more.
const SMALLEST_PAGE: usize = 2;
const PAGE_BYTES: usize = 8 << 20;

pub struct Page {
    pub events: Vec<Notification>,
    /// Whether the source had no more.
    pub is_last: bool,
}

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

    /// At most `limit` events, and fewer while they are large. Those that were cleaned away are left out without a
    /// word, so callers check that the ids follow on.
    pub async fn events_after(&self, after: EventId, limit: usize) -> Result<Page> {
        let asked = limit.min(self.page_size.load(Ordering::Relaxed));
        let reply =
            self.request("get_next_notification", Struct::new().with(1, after).with(2, asked as i32), &[]).await;
        // The reply may have been too large to arrive.
        let reply =
            reply.inspect_err(|_| _ = self.page_size.fetch_min((asked / 2).max(SMALLEST_PAGE), Ordering::Relaxed))?;
        let events =
            reply.children(1).map(|event| Notification::from_thrift(event).map_err(|error| self.malformed(error)));
        let events: Vec<Notification> = events.collect::<Result<_>>()?;
        let bytes: usize = events.iter().map(|event| event.message.len()).sum();
        if events.len() == asked && asked >= SMALLEST_PAGE {
            self.page_size.store((PAGE_BYTES * asked / bytes.max(1)).max(SMALLEST_PAGE), Ordering::Relaxed);
        }
        Ok(Page { is_last: events.len() < asked, events })
    }

    /// The event with this id, unless it was cleaned away.
    pub async fn event(&self, id: EventId) -> Result<Option<Notification>> {
        Ok(self.events_after(id.previous(), 1).await?.events.into_iter().find(|event| event.event_id == id))
    }

    pub async fn writes_of(&self, txn: TxnId) -> Result<Vec<WriteInfo>> {
        let arguments = Struct::new().with(1, Struct::new().with(1, txn));
        let reply = self.call("get_all_write_event_info", arguments, &[]).await?;
        Ok(reply.children(0).map(WriteInfo::from_thrift).collect())
    }
}
