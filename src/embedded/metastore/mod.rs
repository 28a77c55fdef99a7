//! A metastore in memory. It answers the calls that hivereplay and the embedded writer make, with Hive's pitfalls intact.

mod catalog;
mod events;
mod txns;

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use hivereplay_events::TableName;
use hivereplay_events::thrift::binary::{Message, MessageKind};
use hivereplay_events::thrift::{Struct, Value};

use crate::clock::Clock;
use crate::error::ServiceError;
use crate::metastore::{LISTENER, LISTENERS_SETTING, Transport};
use crate::storage::{Location, Storage};

pub struct MemoryMetastore {
    root: Location,
    storage: Arc<dyn Storage>,
    state: Mutex<State>,
}

struct State {
    catalog: catalog::Catalog,
    txns: txns::Txns,
    events: events::Events,
}

/// An exception: the reply's field that declares it, or `None` if the call declares none for it.
struct Thrown(Option<i16>, String);

impl From<ServiceError> for Thrown {
    fn from(error: ServiceError) -> Self {
        Self(None, error.message)
    }
}

type Answer = Result<Option<Value>, Thrown>;

fn answer(value: impl Into<Value>) -> Answer {
    Ok(Some(value.into()))
}

/// The table that two neighbouring fields name.
fn table_at(fields: &Struct, database: i16) -> TableName {
    TableName::new(fields.text(database).unwrap_or_default(), fields.text(database + 1).unwrap_or_default())
}

impl MemoryMetastore {
    /// Managed tables go under `root`.
    pub fn new(root: Location, storage: Arc<dyn Storage>, clock: Arc<dyn Clock>) -> Self {
        let state = State {
            catalog: catalog::Catalog::new(&root),
            txns: txns::Txns::default(),
            events: events::Events::new(clock),
        };
        Self { root, storage, state: Mutex::new(state) }
    }

    /// What Hive's housekeeping does every few seconds to aborted transactions that took no lock.
    pub fn forget_aborted(&self) {
        self.state.lock().unwrap().txns.forget_aborted();
    }

    /// Whether the compaction initiator has been told of a write to the table.
    pub fn initiator_knows(&self, table: &TableName) -> bool {
        self.state.lock().unwrap().txns.completed.contains(table)
    }

    async fn dispatch(&self, method: &str, arguments: &Struct) -> Answer {
        let none = Struct::new();
        let request = arguments.child(1).unwrap_or(&none);
        match method {
            "set_ugi" => answer(Value::texts::<&str>([])),
            "get_config_value" => answer(match arguments.text(1) {
                Some("hive.metastore.warehouse.dir") => self.root.to_string(),
                Some(LISTENERS_SETTING) => LISTENER.into(),
                _ => String::new(),
            }),
            "commit_txn" => self.commit(request).await,
            "alter_table_req" => self.alter_table(request).await,
            "drop_table_with_environment_context" => self.drop_table(arguments).await,
            _ => self.state.lock().unwrap().dispatch(method, arguments, request),
        }
    }

    async fn commit(&self, request: &Struct) -> Answer {
        let is_open = self.state.lock().unwrap().txns.resolve(request, 7).is_some();
        for info in request.children(3).filter(|_| is_open) {
            let folder =
                self.state.lock().unwrap().catalog.folder(&table_at(info, 2), info.text(5).unwrap_or_default())?;
            let parts: Vec<&str> = info.text(4).unwrap_or_default().split('#').collect();
            let (name, subfolder) =
                (parts[0].rsplit('/').next().unwrap_or_default(), parts.get(3).copied().unwrap_or_default());
            drop(self.storage.read(&folder.join(subfolder).join(name)).await?);
        }
        self.state.lock().unwrap().commit(request)
    }

    async fn alter_table(&self, request: &Struct) -> Answer {
        let moved = self.state.lock().unwrap().alter_table(request, &self.root)?;
        if let Some((from, to)) = moved {
            self.storage.rename(&from, &to).await?;
        }
        answer(Struct::new())
    }

    async fn drop_table(&self, arguments: &Struct) -> Answer {
        let delete_data = arguments.flag(3);
        let folder = self.state.lock().unwrap().drop_table(&table_at(arguments, 1), delete_data)?;
        if delete_data {
            self.storage.remove(&folder).await?;
        }
        Ok(None)
    }
}

impl State {
    fn dispatch(&mut self, method: &str, arguments: &Struct, request: &Struct) -> Answer {
        match method {
            "get_current_notificationEventId" => answer(Struct::new().with(1, self.events.newest())),
            "get_next_notification" => answer(self.events.page(request)),
            "get_database_req" => self.catalog.database(request),
            "create_database" => self.put_database(request, true),
            "alter_database" => self.put_database(arguments.child(2).unwrap_or(request), false),
            "get_all_tables" => answer(self.catalog.table_names(arguments.text(1).unwrap_or_default())),
            "get_functions" => answer(Value::texts::<&str>([])),
            "get_all_table_constraints" => answer(Struct::new().with(1, Struct::new())),
            "get_table_req" => {
                answer(Struct::new().with(1, self.catalog.entry(&table_at(request, 1), 2)?.table.clone()))
            }
            "create_table_req" => self.create_table(request),
            "truncate_table_req" => self.truncate(request),
            "get_partition_names" => {
                answer(Value::texts(self.catalog.entry(&table_at(arguments, 1), 1)?.partitions.keys()))
            }
            "get_partitions_by_names_req" => self.catalog.partitions(request),
            "add_partitions_req" => self.add_partitions(request),
            "alter_partitions_req" => self.alter_partitions(request),
            "open_txns" => self.open(request),
            "allocate_table_write_ids" => self.allocate(request),
            "abort_txn" => self.abort(request),
            "heartbeat" => Ok(None),
            "get_open_txns" => answer(self.txns.list()),
            "get_valid_write_ids" => answer(self.txns.valid_write_ids(request)),
            "get_max_allocated_table_write_id" => {
                answer(Struct::new().with(1, self.txns.highest(&table_at(request, 1))))
            }
            "repl_tbl_writeid_state" => self.txns.seed(request),
            "get_replayed_txns_for_policy" => answer(self.txns.replayed(arguments.text(1).unwrap_or_default())),
            "add_dynamic_partitions" => self.txns.note_update(request),
            "add_write_notification_log" => self.txns.log_write(request),
            "get_all_write_event_info" => answer(self.txns.writes(request)),
            _ => Err(Thrown(None, format!("Invalid method name: '{method}'"))),
        }
    }
}

#[async_trait]
impl Transport for MemoryMetastore {
    async fn exchange(&self, call: Message) -> std::io::Result<Message> {
        let (kind, body) = match self.dispatch(&call.method, &call.body).await {
            Ok(result) => (MessageKind::Reply, Struct::new().with_optional(0, result)),
            Err(Thrown(Some(field), reason)) => {
                (MessageKind::Reply, Struct::new().with(field, Struct::new().with(1, reason)))
            }
            Err(Thrown(None, reason)) => (MessageKind::Exception, Struct::new().with(1, reason)),
        };
        Ok(Message { kind, body, ..call })
    }
}
