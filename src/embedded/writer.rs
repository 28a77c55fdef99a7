//! Writes text rows to insert-only tables with the calls that Hive's own statements make.

use std::sync::Arc;

use hivereplay_events::objects::{ACCURATE, Accuracy, Database, Parameters, Partition, Stored, Table};
use hivereplay_events::thrift::{Struct, Value};
use hivereplay_events::{TableName, TxnId, WriteId};

use crate::acid::{AcidFolder, FolderKind, MARKER_FILE, Marker};
use crate::error::Result;
use crate::metastore::{Metastore, Visibility};
use crate::storage::{Location, Storage, single_chunk};

/// The one key of a partitioned table.
pub const PARTITION_KEY: &str = "part";

#[derive(Clone)]
pub struct Writer {
    pub metastore: Metastore,
    pub storage: Arc<dyn Storage>,
    /// The warehouse's managed root.
    pub root: Location,
}

/// One statement's work on one table or partition.
#[derive(Debug, Clone)]
pub struct Statement {
    pub table: TableName,
    /// The key's value, in a partitioned table.
    pub partition: Option<String>,
    /// A delta inserts its rows, a delete delta removes them, and a base replaces what there is.
    pub kind: FolderKind,
    pub number: u32,
    pub rows: Vec<String>,
}

impl Statement {
    fn partition_name(&self) -> String {
        self.partition.as_ref().map(|value| format!("{PARTITION_KEY}={value}")).unwrap_or_default()
    }
}

fn column(name: &str) -> Struct {
    Struct::new().with(1, name).with(2, "string")
}

impl Writer {
    pub fn folder(&self, table: &TableName) -> Location {
        self.root.join(&format!("{}.db/{}", table.database, table.table))
    }

    pub async fn create_database(&self, name: &str) -> Result<()> {
        self.metastore.create_database(Database(Struct::new().with(Database::NAME, name))).await
    }

    pub async fn create_table(&self, name: &TableName, partitioned: bool) -> Result<()> {
        let no_parameters = || Value::text_map::<&str, &str>([]);
        let descriptor = Struct::new()
            .with(1, Value::structs([column("line")]))
            .with(2, self.folder(name).to_string())
            .with(3, "org.apache.hadoop.mapred.TextInputFormat")
            .with(4, "org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat")
            .with(6, -1)
            .with(
                7,
                Struct::new().with(2, "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe").with(3, no_parameters()),
            )
            .with(10, no_parameters());
        let keys = Value::structs(partitioned.then(|| column(PARTITION_KEY)));
        let mut table =
            Table(Struct::new().with(Table::DESCRIPTOR, descriptor).with(8, keys).with(12, "MANAGED_TABLE"));
        table.readdress(name);
        table.set_parameter("transactional", "true");
        table.set_parameter("transactional_properties", "insert_only");
        if !partitioned {
            set_count(&mut table, Some(0));
        }
        // A store has no call that makes an empty folder.
        self.storage.write(&self.folder(name).join("_created"), single_chunk("")).await?;
        self.metastore.create_table(table).await
    }

    pub async fn drop_table(&self, name: &TableName, delete_data: bool) -> Result<()> {
        let arguments = Struct::new().with(1, &name.database).with(2, &name.table).with(3, delete_data);
        self.metastore.call("drop_table_with_environment_context", arguments, &[]).await.map(drop)
    }

    pub async fn begin(&self) -> Result<TxnId> {
        let request = Struct::new().with(1, 1).with(2, "writer").with(3, "localhost");
        Ok(TxnId(self.metastore.request("open_txns", request, &[]).await?.integers(1).next().unwrap_or_default()))
    }

    pub async fn commit(&self, txn: TxnId) -> Result<()> {
        // Field 6 says that no exclusive lock has ruled out a conflict.
        self.metastore.request("commit_txn", Struct::new().with(1, txn).with(6, false), &[]).await.map(drop)
    }

    pub async fn abort(&self, txn: TxnId) -> Result<()> {
        self.metastore.request("abort_txn", Struct::new().with(1, txn), &[]).await.map(drop)
    }

    /// The transaction's write id for the table: the one it has, unless it is to `reallocate`.
    pub async fn allocate(&self, txn: TxnId, table: &TableName, reallocate: bool) -> Result<WriteId> {
        let request = Struct::new().with(1, &table.database).with(2, &table.table).with(3, Value::longs([txn.0]));
        let reply = self.metastore.request("allocate_table_write_ids", request.with(6, reallocate), &[]).await?;
        Ok(WriteId(reply.children(1).next().and_then(|pair| pair.integer(2)).unwrap_or_default()))
    }

    /// Declares an update. Of two transactions that overlap and do so, the later to commit is aborted.
    pub async fn declare_update(&self, txn: TxnId, table: &TableName, partition: &str) -> Result<()> {
        const UPDATE: i32 = 3;
        let request = Struct::new().with(1, txn).with(2, self.allocate(txn, table, false).await?);
        let request =
            request.with(3, &table.database).with(4, &table.table).with(5, Value::texts([partition])).with(6, UPDATE);
        self.metastore.request("add_dynamic_partitions", request, &[]).await.map(drop)
    }

    /// Writes the file and the statistics. Without `log_files`, it acts as a writer with `hive.metastore.dml.events` off.
    pub async fn write(&self, txn: TxnId, statement: &Statement, log_files: bool) -> Result<()> {
        let Statement { table, kind, rows, .. } = statement;
        let id = self.allocate(txn, table, false).await?;
        let number = (*kind != FolderKind::Base).then_some(statement.number);
        let folder = AcidFolder { kind: *kind, statement: number, ..AcidFolder::base(id) }.to_string();
        let file = self.folder(table).join(&statement.partition_name()).join(&folder).join("000000_0");
        self.storage.write(&file, single_chunk(rows.iter().map(|row| format!("{row}\n")).collect::<String>())).await?;
        self.update_statistics(statement, id).await?;
        if log_files {
            let files = Struct::new().with(2, Value::texts([file.to_string()])).with(4, Value::texts([folder]));
            let request =
                Struct::new().with(1, txn).with(2, id).with(3, &table.database).with(4, &table.table).with(5, files);
            let request = request.with_optional(6, statement.partition.as_ref().map(|value| Value::texts([value])));
            self.metastore.request("add_write_notification_log", request, &[]).await?;
        }
        Ok(())
    }

    /// `partition` is a name, or empty.
    pub async fn truncate(&self, txn: TxnId, table: &TableName, partition: &str) -> Result<()> {
        let id = self.allocate(txn, table, false).await?;
        let marker = self.folder(table).join(partition).join(&AcidFolder::base(id).to_string()).join(MARKER_FILE);
        self.storage.write(&marker, single_chunk(Marker::Truncated.content())).await?;
        let request = Struct::new().with(1, &table.database).with(2, &table.table).with(3, Value::texts([partition]));
        self.metastore.request("truncate_table_req", request.with(4, id), &[]).await.map(drop)
    }

    async fn update_statistics(&self, statement: &Statement, id: WriteId) -> Result<()> {
        let name = &statement.table;
        let mut table = self.metastore.table(name).await?.unwrap_or_default();
        let mut seen = self.metastore.write_ids_of(name).await?;
        seen.open.remove(&id);
        let listed = |ids: &std::collections::BTreeSet<WriteId>| {
            ids.iter().map(WriteId::to_string).collect::<Vec<_>>().join(",")
        };
        let lowest_open = seen.open.first().map_or(i64::MAX, |id| id.0);
        let valid = format!("{name}:{}:{lowest_open}:{}:{}", seen.highest, listed(&seen.open), listed(&seen.aborted));
        let request = Struct::new().with(2, &name.database).with(3, &name.table).with(6, id).with(7, valid);
        let request = request.with(5, Struct::new().with(1, Value::text_map([("DO_NOT_UPDATE_STATS", "true")])));

        let Some(value) = &statement.partition else {
            recount(&mut table, statement, id, &seen);
            return self.metastore.request("alter_table_req", request.with(4, table), &[]).await.map(drop);
        };
        let mut partition = match self.metastore.partitions(name, &[statement.partition_name()], false).await?.pop() {
            Some(partition) => partition,
            None => {
                let fields = Struct::new()
                    .with(1, Value::texts([value]))
                    .with_optional(Partition::DESCRIPTOR, table.descriptor().cloned());
                let mut partition = Partition(fields);
                partition.readdress(name);
                partition.set_location(&self.folder(name).join(&statement.partition_name()).to_string());
                partition.set_write_id(id);
                set_count(&mut partition, Some(0));
                self.metastore.add_partitions(name, std::slice::from_ref(&partition)).await?;
                partition
            }
        };
        recount(&mut partition, statement, id, &seen);
        self.metastore
            .request("alter_partitions_req", request.with(4, Value::structs([partition])), &[])
            .await
            .map(drop)
    }
}

/// As in Hive, the new count claims to be exact before the write has committed.
fn recount(object: &mut impl Stored, statement: &Statement, id: WriteId, seen: &Visibility<WriteId>) {
    let is_exact = object.accuracy().row_count && !seen.aborted.contains(&object.write_id());
    let before = object.parameter("numRows").and_then(|count| count.parse::<usize>().ok()).filter(|_| is_exact);
    set_count(
        object,
        match statement.kind {
            FolderKind::Base => Some(statement.rows.len()),
            FolderKind::Delta => before.map(|count| count + statement.rows.len()),
            FolderKind::DeleteDelta => None,
        },
    );
    object.set_write_id(id);
}

fn set_count(object: &mut impl Stored, count: Option<usize>) {
    object.retain_parameters(|key| key != ACCURATE);
    if let Some(count) = count {
        object.set_parameter("numRows", &count.to_string());
        object.set_parameter(ACCURATE, Accuracy::ROW_COUNT_ONLY);
    }
}
