//! Databases, tables, partitions and their statistics.

use hivereplay_events::objects::{ColumnStatistics, Database, Partition, Stored, Table};
use hivereplay_events::thrift::{Kind, Struct, Value};
use hivereplay_events::{TableName, WriteId};

use super::Metastore;
use super::transactions::all_committed;
use crate::error::ErrorKind::{AlreadyExists, NotFound};
use crate::error::{Result, Tolerate};

/// Hive's own batch size for partitions.
const PARTITIONS_PER_CALL: usize = 300;
/// The `ClientCapability` without which an insert-only table is not returned.
const INSERT_ONLY_TABLES: i32 = 2;

/// Asks for objects as they are stored, under both of Hive's spellings, and for the right to create ACID tables.
fn capabilities() -> Value {
    Value::texts(["MANAGERAWMETADATA", "MANAGE_RAW_METADATA", "HIVEFULLACIDWRITE", "HIVEMANAGEDINSERTWRITE"])
}

/// Keeps the metastore from listing files to recompute statistics.
fn context() -> Struct {
    Struct::new().with(1, Value::text_map([("DO_NOT_UPDATE_STATS", "true")]))
}

fn named(table: &TableName) -> Struct {
    Struct::new().with(1, &table.database).with(2, &table.table)
}

/// An alter request. With a write id, readers and writers whose snapshot lacks that write distrust the statistics.
fn alteration(table: &TableName, images: impl Into<Value>, write_id: WriteId) -> Struct {
    let request = Struct::new().with(2, &table.database).with(3, &table.table).with(4, images).with(5, context());
    request.with(6, write_id).with_optional(7, (write_id.0 > 0).then(|| sees_everything(table)))
}

/// The metastore withdraws the mark of exactness if the writer could not see the previous write. Callers here set
/// that mark only where they know it to be true.
fn sees_everything(table: &TableName) -> String {
    all_committed(table, WriteId(i64::MAX - 1))
}

impl Metastore {
    pub async fn setting(&self, key: &str) -> Result<String> {
        let reply = self.call("get_config_value", Struct::new().with(1, key).with(2, ""), &[]).await?;
        Ok(reply.text(0).unwrap_or_default().to_owned())
    }

    /// The default catalog. Most calls assume it; those that do not report that nothing exists.
    pub async fn catalog(&self) -> Result<&str> {
        let ask = async || {
            let name = self.setting("metastore.catalog.default").await?;
            Ok(if name.is_empty() { "hive".into() } else { name.to_lowercase() })
        };
        self.catalog.get_or_try_init(ask).await.map(String::as_str)
    }

    pub async fn database(&self, name: &str) -> Result<Option<Database>> {
        let request = Struct::new().with(1, name).with(2, self.catalog().await?).with(3, capabilities());
        Ok(self.request("get_database_req", request, &[(1, NotFound)]).await.tolerate(NotFound)?.map(Database))
    }

    pub async fn create_database(&self, database: Database) -> Result<()> {
        self.request("create_database", database.into(), &[(1, AlreadyExists)]).await.map(drop)
    }

    pub async fn alter_database(&self, database: Database) -> Result<()> {
        self.call("alter_database", Struct::new().with(1, database.name()).with(2, database), &[]).await.map(drop)
    }

    pub async fn table_names(&self, database: &str) -> Result<Vec<TableName>> {
        let reply = self.call("get_all_tables", Struct::new().with(1, database), &[]).await?;
        Ok(reply.texts(0).map(|table| TableName::new(database, table)).collect())
    }

    pub async fn function_names(&self, database: &str) -> Result<Vec<String>> {
        let reply = self.call("get_functions", Struct::new().with(1, database).with(2, "*"), &[]).await?;
        Ok(reply.texts(0).map(str::to_owned).collect())
    }

    pub async fn table(&self, name: &TableName) -> Result<Option<Table>> {
        self.get_table(named(name)).await
    }

    pub async fn table_with_statistics(&self, name: &TableName) -> Result<Option<Table>> {
        self.get_table(named(name).with(7, true).with(10, "hive")).await
    }

    async fn get_table(&self, request: Struct) -> Result<Option<Table>> {
        let client = Struct::new().with(1, Value::List(Kind::I32, vec![INSERT_ONLY_TABLES.into()]));
        let reply = self.request("get_table_req", request.with(3, client), &[(2, NotFound)]).await;
        Ok(reply.tolerate(NotFound)?.and_then(|mut reply| reply.take_child(1)).map(Table))
    }

    pub async fn has_constraints(&self, table: &TableName) -> Result<bool> {
        let catalog = self.catalog().await?;
        let reply = self.request("get_all_table_constraints", named(table).with(3, catalog), &[(2, NotFound)]).await?;
        Ok(reply.child(1).is_some_and(|kinds| kinds.fields().any(|(id, _)| kinds.children(id).next().is_some())))
    }

    pub async fn create_table(&self, table: Table) -> Result<()> {
        let request = Struct::new().with(1, table).with(2, context()).with(9, capabilities()).with(10, "hivereplay");
        self.request("create_table_req", request, &[(1, AlreadyExists)]).await.map(drop)
    }

    pub async fn alter_table(&self, name: &TableName, mut table: Table, write_id: WriteId) -> Result<()> {
        table.set_write_id(write_id);
        let request = alteration(name, table, write_id).with(8, capabilities()).with(9, "hivereplay");
        self.request("alter_table_req", request, &[]).await.map(drop)
    }

    pub async fn partition_names(&self, table: &TableName) -> Result<Vec<String>> {
        let reply = self.call("get_partition_names", named(table).with(3, -1_i16), &[(1, NotFound)]).await?;
        Ok(reply.texts(0).map(str::to_owned).collect())
    }

    /// Those of the named partitions that exist.
    pub async fn partitions(
        &self,
        table: &TableName,
        names: &[String],
        with_statistics: bool,
    ) -> Result<Vec<Partition>> {
        let mut partitions = Vec::new();
        for names in names.chunks(PARTITIONS_PER_CALL) {
            let request = named(table).with(3, Value::texts(names)).with(4, with_statistics).with(7, "hive");
            let mut reply = self.request("get_partitions_by_names_req", request, &[(2, NotFound)]).await?;
            partitions.extend(reply.take_children(1).into_iter().map(Partition));
        }
        Ok(partitions)
    }

    /// Leaves alone those that exist.
    pub async fn add_partitions(&self, table: &TableName, partitions: &[Partition]) -> Result<()> {
        for partitions in partitions.chunks(PARTITIONS_PER_CALL) {
            let request = named(table).with(3, Value::structs(partitions.to_vec())).with(4, true).with(5, false);
            self.request("add_partitions_req", request.with(10, context()), &[]).await?;
        }
        Ok(())
    }

    pub async fn alter_partitions(&self, table: &TableName, partitions: &[Partition], write_id: WriteId) -> Result<()> {
        for partitions in partitions.chunks(PARTITIONS_PER_CALL) {
            let mut partitions = partitions.to_vec();
            partitions.iter_mut().for_each(|partition| partition.set_write_id(write_id));
            self.request("alter_partitions_req", alteration(table, Value::structs(partitions), write_id), &[]).await?;
        }
        Ok(())
    }

    /// Stores the statistics of one table, or of partitions of one table, and marks their columns as exact.
    pub async fn set_column_statistics(
        &self,
        table: &TableName,
        statistics: &[ColumnStatistics],
        write_id: WriteId,
    ) -> Result<()> {
        for statistics in statistics.chunks(PARTITIONS_PER_CALL) {
            let request = Struct::new().with(1, Value::structs(statistics.to_vec())).with(2, false).with(3, write_id);
            let request = request.with(4, sees_everything(table)).with(5, "hive");
            self.request("set_aggr_stats_for", request, &[]).await?;
        }
        Ok(())
    }
}
