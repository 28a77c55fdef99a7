//! What an event means.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::message::Body;
use crate::objects::{ACCURATE, Accuracy, ColumnStatistics, Database, Partition, Table};
use crate::{DecodeError, Notification, TableName, TxnId, WriteId};

/// A `write_id` of 0 means that the change was made outside any write.
#[derive(Debug, Clone, PartialEq)]
pub enum Change {
    Open(RangeInclusive<TxnId>),
    Allocate {
        table: TableName,
        ids: Vec<(TxnId, WriteId)>,
    },
    Commit(TxnId),
    Abort(TxnId),
    CreateDatabase(Database),
    AlterDatabase(Database),
    CreateTable(Table),
    AlterTable {
        before: Table,
        after: Table,
        truncate: bool,
        write_id: WriteId,
    },
    DropTable(TableName),
    AddPartitions {
        table: Table,
        partitions: Vec<Partition>,
    },
    AlterPartitions {
        table: Table,
        partitions: Vec<Partition>,
        truncate: bool,
        write_id: WriteId,
    },
    RenamePartition(TableName),
    DropPartitions(TableName),
    ColumnStatistics {
        table: TableName,
        statistics: ColumnStatistics,
        accuracy: Accuracy,
        write_id: WriteId,
    },
    /// A rebalancing compaction gives rows new ids; the others change no row.
    Compaction {
        table: TableName,
        rebalance: bool,
    },
    /// A hint to caches, which changes nothing.
    Reload,
    /// An event of any other type; its row says what it concerns.
    Other,
}

impl Change {
    pub fn decode(notification: &Notification) -> Result<Self, DecodeError> {
        let body = Body::of(notification);
        body.and_then(|mut body| decode(&notification.event_type, &mut body))
            .map_err(|error| error.within(&format!("{} event {}", notification.event_type, notification.event_id)))
    }

    /// The table whose paths this change frees, so that other files may take them.
    pub fn vacates(&self) -> Option<TableName> {
        match self {
            Self::DropTable(table) | Self::DropPartitions(table) | Self::RenamePartition(table) => Some(table.clone()),
            Self::AlterTable { before, after, .. } if before.name() != after.name() => Some(before.name()),
            _ => None,
        }
    }

    /// Whether [`Self::vacates`] can hold for an event of this type: a test that spares decoding the rest.
    pub fn may_vacate(event_type: &str) -> bool {
        matches!(event_type, "DROP_TABLE" | "DROP_PARTITION" | "ALTER_TABLE" | "ALTER_PARTITION")
    }
}

fn decode(event_type: &str, body: &mut Body) -> Result<Change, DecodeError> {
    Ok(match event_type {
        "OPEN_TXN" => decode_open(body)?,
        "ALLOC_WRITE_ID_EVENT" => decode_allocate(body)?,
        "COMMIT_TXN" => Change::Commit(body.required("txnid")?),
        "ABORT_TXN" => Change::Abort(body.required("txnid")?),
        "CREATE_DATABASE" => Change::CreateDatabase(Database(body.object("dbJson")?)),
        "ALTER_DATABASE" => Change::AlterDatabase(Database(body.object("dbObjAfterJson")?)),
        "CREATE_TABLE" => Change::CreateTable(Table(body.object("tableObjJson")?)),
        "ALTER_TABLE" => Change::AlterTable {
            before: Table(body.object("tableObjBeforeJson")?),
            after: Table(body.object("tableObjAfterJson")?),
            truncate: body.flag("isTruncateOp"),
            write_id: write_id(body)?,
        },
        "DROP_TABLE" => Change::DropTable(table_name(body, "db", "table")?),
        "ADD_PARTITION" => {
            Change::AddPartitions { table: Table(body.object("tableObjJson")?), partitions: partitions(body)? }
        }
        "ALTER_PARTITIONS" => {
            let partitions = partitions(body)?;
            alter_partitions(body, partitions)?
        }
        "ALTER_PARTITION" => {
            let before = Partition(body.object("partitionObjBeforeJson")?);
            let after = Partition(body.object("partitionObjAfterJson")?);
            if before.values().eq(after.values()) {
                alter_partitions(body, vec![after])?
            } else {
                Change::RenamePartition(table_name(body, "db", "table")?)
            }
        }
        "DROP_PARTITION" => Change::DropPartitions(table_name(body, "db", "table")?),
        "UPDATE_TBL_COL_STAT_EVENT" | "UPDATE_PART_COL_STAT_EVENT" => decode_statistics(body)?,
        "COMMIT_COMPACTION_EVENT" => Change::Compaction {
            table: table_name(body, "dbname", "tableName")?,
            rebalance: body.required::<String>("type")? == "REBALANCE",
        },
        "RELOAD" => Change::Reload,
        _ => Change::Other,
    })
}

fn table_name(body: &mut Body, database: &str, table: &str) -> Result<TableName, DecodeError> {
    Ok(TableName::new(&body.required::<String>(database)?, &body.required::<String>(table)?))
}

fn write_id(body: &mut Body) -> Result<WriteId, DecodeError> {
    Ok(body.optional("writeId")?.unwrap_or(WriteId(0)).max(WriteId(0)))
}

fn partitions(body: &mut Body) -> Result<Vec<Partition>, DecodeError> {
    Ok(body.objects("partitionListJson")?.into_iter().map(Partition).collect())
}

fn alter_partitions(body: &mut Body, partitions: Vec<Partition>) -> Result<Change, DecodeError> {
    let table = Table(body.object("tableObjJson")?);
    Ok(Change::AlterPartitions { table, partitions, truncate: body.flag("isTruncateOp"), write_id: write_id(body)? })
}

fn decode_open(body: &mut Body) -> Result<Change, DecodeError> {
    let listed: Vec<TxnId> = body.optional("txnIds")?.unwrap_or_default();
    Ok(Change::Open(match (listed.iter().min(), listed.iter().max()) {
        (Some(first), Some(last)) => *first..=*last,
        _ => body.required("fromTxnId")?..=body.required("toTxnId")?,
    }))
}

fn decode_allocate(body: &mut Body) -> Result<Change, DecodeError> {
    let txns: Vec<TxnId> = body.required("txnIdList")?;
    let write_ids: Vec<WriteId> = body.required("writeIdList")?;
    if txns.len() != write_ids.len() {
        return Err(DecodeError::new("`txnIdList` and `writeIdList` differ in length"));
    }
    let mut ids: Vec<_> = txns.into_iter().zip(write_ids).collect();
    ids.sort_by_key(|(_, write_id)| *write_id);
    Ok(Change::Allocate { table: table_name(body, "dbName", "tableName")?, ids })
}

fn decode_statistics(body: &mut Body) -> Result<Change, DecodeError> {
    let statistics = ColumnStatistics::from_json(&body.required::<String>("colStatsJson")?)?;
    let parameters: BTreeMap<String, Option<String>> = body.optional("parameters")?.unwrap_or_default();
    Ok(Change::ColumnStatistics {
        table: statistics.table().ok_or_else(|| DecodeError::new("the statistics name no table"))?,
        accuracy: Accuracy::parse(parameters.get(ACCURATE).and_then(Option::as_deref)),
        write_id: write_id(body)?,
        statistics,
    })
}
