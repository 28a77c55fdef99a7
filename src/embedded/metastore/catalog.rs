//! Databases, tables and partitions.

use std::collections::BTreeMap;

use hivereplay_events::objects::{ACCURATE, Accuracy, Database, Partition, Stored, Table};
use hivereplay_events::thrift::json::encode;
use hivereplay_events::thrift::{Struct, Value};
use hivereplay_events::{TableName, WriteId};
use serde_json::json;

use super::{Answer, State, Thrown, answer, table_at};
use crate::storage::Location;

pub struct Catalog {
    databases: BTreeMap<String, Database>,
    tables: BTreeMap<TableName, Entry>,
}

pub struct Entry {
    pub table: Table,
    pub partitions: BTreeMap<String, Partition>,
}

fn folder_of(object: &impl Stored) -> Result<Location, Thrown> {
    Location::parse(object.location().unwrap_or_default()).map_err(|error| Thrown(None, error))
}

fn encode_all(partitions: &[Partition]) -> Vec<String> {
    partitions.iter().map(|partition| encode(&partition.0)).collect()
}

/// Stores an altered object. Its statistics lose their mark if the writer could not see the write that came before,
/// though the event shows the object as it was sent.
fn store<T: Stored>(stored: &mut T, sent: &T, request: &Struct) {
    let previous = stored.write_id();
    *stored = sent.clone();
    let [_, highest, _, open, _] = request.text(7).unwrap_or_default().split(':').collect::<Vec<_>>()[..] else {
        return stored.set_write_id(previous);
    };
    if highest.parse().is_ok_and(|highest| previous > WriteId(highest))
        || open.split(',').any(|id| id == previous.to_string())
    {
        stored.retain_parameters(|key| key != ACCURATE);
    }
}

fn empty<T: Stored>(object: &mut T, write_id: WriteId) {
    object.set_parameter("numRows", "0");
    object.set_parameter(ACCURATE, Accuracy::ROW_COUNT_ONLY);
    object.set_write_id(write_id);
}

impl Catalog {
    pub fn new(root: &Location) -> Self {
        let default =
            Database(Struct::new().with(Database::NAME, "default").with(Database::LOCATION, root.to_string()));
        Self { databases: [("default".to_owned(), default)].into(), tables: BTreeMap::new() }
    }

    pub fn database(&self, request: &Struct) -> Answer {
        let name = request.text(1).unwrap_or_default();
        let found = self.databases.get(name).filter(|_| request.text(2) == Some("hive"));
        answer(found.ok_or_else(|| Thrown(Some(1), format!("no database {name}")))?.clone())
    }

    pub fn table_names(&self, database: &str) -> Value {
        Value::texts(self.tables.keys().filter(|name| name.database == database).map(|name| &name.table))
    }

    /// `field` is the one under which the call declares that there is no such table.
    pub fn entry(&mut self, name: &TableName, field: i16) -> Result<&mut Entry, Thrown> {
        self.tables.get_mut(name).ok_or_else(|| Thrown(Some(field), format!("no table {name}")))
    }

    pub fn folder(&mut self, name: &TableName, partition: &str) -> Result<Location, Thrown> {
        let entry = self.tables.get(name).ok_or_else(|| Thrown(None, format!("no table {name}")))?;
        match partition {
            "" => folder_of(&entry.table),
            _ => folder_of(
                entry.partitions.get(partition).ok_or_else(|| Thrown(None, format!("no partition {partition}")))?,
            ),
        }
    }

    pub fn partitions(&mut self, request: &Struct) -> Answer {
        let entry = self.entry(&table_at(request, 1), 2)?;
        answer(
            Struct::new()
                .with(1, Value::structs(request.texts(3).filter_map(|name| entry.partitions.get(name).cloned()))),
        )
    }
}

impl State {
    pub(super) fn put_database(&mut self, fields: &Struct, create: bool) -> Answer {
        let database = Database(fields.clone());
        let name = database.name();
        if self.catalog.databases.contains_key(&name) == create {
            return Err(Thrown(Some(if create { 1 } else { 2 }), format!("database {name} exists, or does not")));
        }
        let (event_type, field) =
            if create { ("CREATE_DATABASE", "dbJson") } else { ("ALTER_DATABASE", "dbObjAfterJson") };
        self.events.add(event_type, Some(&name), None, json!({ "db": name, field: encode(fields) }));
        self.catalog.databases.insert(name, database);
        Ok(None)
    }

    pub(super) fn create_table(&mut self, request: &Struct) -> Answer {
        let table = Table(request.child(1).cloned().unwrap_or_default());
        let name = table.name();
        if !self.catalog.databases.contains_key(&name.database) {
            return Err(Thrown(Some(2), format!("no database {}", name.database)));
        }
        if self.catalog.tables.contains_key(&name) {
            return Err(Thrown(Some(1), format!("table {name} exists")));
        }
        self.events.add_for("CREATE_TABLE", &name, json!({ "tableObjJson": encode(&table.0) }));
        self.catalog.tables.insert(name, Entry { table, partitions: BTreeMap::new() });
        Ok(None)
    }

    /// Returns the folder to move, if any: a rename moves data only when it is sent the old location.
    pub(super) fn alter_table(
        &mut self,
        request: &Struct,
        root: &Location,
    ) -> Result<Option<(Location, Location)>, Thrown> {
        let (old_name, mut sent) = (table_at(request, 2), Table(request.child(4).cloned().unwrap_or_default()));
        let (name, before) = (sent.name(), self.catalog.entry(&old_name, 1)?.table.clone());
        let mut moved = None;
        if name != old_name {
            if sent.location() == before.location() {
                let to = root.join(&format!("{}.db/{}", name.database, name.table));
                sent.set_location(&to.to_string());
                moved = Some((folder_of(&before)?, to));
            }
            let entry = self.catalog.tables.remove(&old_name);
            self.catalog.tables.extend(entry.map(|entry| (name.clone(), entry)));
            self.txns.rename(&old_name, Some(&name));
        }
        store(&mut self.catalog.entry(&name, 1)?.table, &sent, request);
        self.log_alter(&before, &sent, false);
        Ok(moved)
    }

    fn log_alter(&mut self, before: &Table, after: &Table, truncate: bool) {
        let body = json!({
            "tableObjBeforeJson": encode(&before.0),
            "tableObjAfterJson": encode(&after.0),
            "isTruncateOp": truncate.to_string(),
            "writeId": after.write_id(),
        });
        self.events.add_for("ALTER_TABLE", &after.name(), body);
    }

    pub(super) fn drop_table(&mut self, name: &TableName, delete_data: bool) -> Result<Location, Thrown> {
        let folder = folder_of(&self.catalog.entry(name, 1)?.table)?;
        self.catalog.tables.remove(name);
        if delete_data {
            self.txns.rename(name, None);
        }
        self.events.add_for("DROP_TABLE", name, json!({}));
        Ok(folder)
    }

    /// Logs a truncate. Its empty base is left to the caller.
    pub(super) fn truncate(&mut self, request: &Struct) -> Answer {
        let (name, write_id) = (table_at(request, 1), WriteId(request.integer(4).unwrap_or_default()));
        let entry = self.catalog.entry(&name, 1)?;
        let before = entry.table.clone();
        let emptied = request.texts(3).filter_map(|name| {
            entry.partitions.get_mut(name).map(|partition| {
                empty(partition, write_id);
                partition.clone()
            })
        });
        let emptied: Vec<Partition> = emptied.collect();
        if emptied.is_empty() {
            empty(&mut entry.table, write_id);
            let after = entry.table.clone();
            self.log_alter(&before, &after, true);
        } else {
            self.log_partitions("ALTER_PARTITIONS", &before, &emptied, true);
        }
        answer(Struct::new())
    }

    pub(super) fn add_partitions(&mut self, request: &Struct) -> Answer {
        let entry = self.catalog.entry(&table_at(request, 1), 1)?;
        let table = entry.table.clone();
        let sent = request.children(3).cloned().map(Partition);
        let new: Vec<_> = sent.filter(|partition| !entry.partitions.contains_key(&table.name_of(partition))).collect();
        entry.partitions.extend(new.iter().map(|partition| (table.name_of(partition), partition.clone())));
        self.log_partitions("ADD_PARTITION", &table, &new, false);
        answer(Struct::new())
    }

    pub(super) fn alter_partitions(&mut self, request: &Struct) -> Answer {
        let entry = self.catalog.entry(&table_at(request, 2), 1)?;
        let (table, sent): (_, Vec<_>) = (entry.table.clone(), request.children(4).cloned().map(Partition).collect());
        for partition in &sent {
            let name = table.name_of(partition);
            store(
                entry.partitions.get_mut(&name).ok_or_else(|| Thrown(Some(1), format!("no partition {name}")))?,
                partition,
                request,
            );
        }
        self.log_partitions("ALTER_PARTITIONS", &table, &sent, false);
        answer(Struct::new())
    }

    fn log_partitions(&mut self, event_type: &str, table: &Table, partitions: &[Partition], truncate: bool) {
        let Some(first) = partitions.first() else { return };
        let body = json!({
            "tableObjJson": encode(&table.0),
            "partitionListJson": encode_all(partitions),
            "isTruncateOp": truncate.to_string(),
            "writeId": first.write_id(),
        });
        self.events.add_for(event_type, &table.name(), body);
    }
}
