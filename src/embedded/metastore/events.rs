//! The notification log.

use std::sync::Arc;

use hivereplay_events::thrift::{Struct, Value};
use hivereplay_events::{EventId, Notification, TableName, message};

use crate::clock::Clock;

pub struct Events {
    clock: Arc<dyn Clock>,
    log: Vec<Notification>,
}

impl Events {
    pub fn new(clock: Arc<dyn Clock>) -> Self {
        Self { clock, log: Vec::new() }
    }

    pub fn newest(&self) -> EventId {
        EventId(self.log.len() as i64)
    }

    pub fn page(&self, request: &Struct) -> Struct {
        let (after, limit) = (request.integer(1).unwrap_or(0).max(0), request.integer(2).unwrap_or(i64::MAX));
        let events = self.log.iter().skip(after as usize).take(limit as usize);
        Struct::new().with(1, Value::structs(events.map(Notification::to_thrift)))
    }

    pub fn add(&mut self, event_type: &str, database: Option<&str>, table: Option<&str>, body: serde_json::Value) {
        self.log.push(Notification {
            event_id: self.newest().next(),
            event_time: self.clock.now().millis / 1000,
            event_type: event_type.into(),
            cat_name: None,
            db_name: database.map(str::to_owned),
            table_name: table.map(str::to_owned),
            message_format: Some(message::GZIP_FORMAT.into()),
            message: message::compress(&body.to_string()),
        });
    }

    pub fn add_for(&mut self, event_type: &str, name: &TableName, mut body: serde_json::Value) {
        (body["db"], body["table"]) = (name.database.as_str().into(), name.table.as_str().into());
        self.add(event_type, Some(&name.database), Some(&name.table), body);
    }
}
