//! Tells whether a path still meant the same file when it was copied.
//!
//! Write ids start again in a new table, so after a drop or rename another file can take the very same path.

use std::collections::BTreeMap;
use std::sync::Arc;

use hivereplay_events::{Change, EventId, Notification, TableName};

use crate::error::Result;
use crate::feed;
use crate::source::Source;

pub struct Lookahead {
    source: Arc<Source>,
    scanned: EventId,
    /// The last event that freed paths of each table.
    vacated: BTreeMap<TableName, EventId>,
}

impl Lookahead {
    pub fn new(source: Arc<Source>) -> Self {
        Self { source, scanned: EventId(0), vacated: BTreeMap::new() }
    }

    /// Reads the log's events after `applied`. Earlier ones no longer matter.
    pub async fn read_log(&mut self, applied: EventId) -> Result<()> {
        self.scanned = self.scanned.max(applied);
        self.vacated.retain(|_, event| *event > applied);
        while self.source.logged().is_some_and(|head| head > self.scanned) {
            for event in self.source.log.read(self.scanned, feed::PAGE).await? {
                self.note(&event.notification);
            }
        }
        Ok(())
    }

    /// Reads on to the source's present, so that the answer holds for every copy that ended before this call.
    /// Events still on their way through Kafka are read from the source for this, and only for this.
    pub async fn read_to_present(&mut self, applied: EventId) -> Result<()> {
        self.read_log(applied).await?;
        loop {
            let source = self.source.metastore.clone();
            let page = feed::next_events(&source, self.scanned, feed::PAGE).await?.ok_or_else(|| {
                source.service().refused(format!(
                    "it no longer has event {}, so replay waits until the log has read that from Kafka; \
                     if the log is full, raise `log.max_size`",
                    self.scanned.next()
                ))
            })?;
            page.events.iter().for_each(|event| self.note(event));
            if page.is_last {
                return Ok(());
            }
        }
    }

    fn note(&mut self, event: &Notification) {
        self.scanned = event.event_id;
        if Change::may_vacate(&event.event_type) {
            let named = || Some(TableName::new(event.db_name.as_ref()?, event.table_name.as_ref()?));
            let table = Change::decode(event).map_or_else(|_| named(), |change| change.vacates());
            self.vacated.extend(table.map(|table| (table, event.event_id)));
        }
    }

    /// Fails if files that the table had at event `then` may since have been replaced.
    pub fn check(&self, table: &TableName, then: EventId) -> Result<(), String> {
        match self.vacated.get(table).filter(|event| **event > then) {
            Some(event) => Err(format!("event {event} moves or drops files that were still to be copied")),
            None => Ok(()),
        }
    }
}
