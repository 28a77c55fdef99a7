//! Transactions and write ids. `docs/architecture.md` lists what these calls do when repeated.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use hivereplay_events::thrift::{Struct, Value};
use hivereplay_events::{TableName, TxnId, WriteId};

use super::{Metastore, Visibility, host_name, user_name};
use crate::error::Result;
use crate::storage::Location;

/// Without this type, Hive 4 takes a source's transaction id for one of its own.
const REPL_CREATED: i32 = 1;
const CONCURRENT_CALLS: usize = 4;

/// Tells the target's compaction initiator that a table or partition was written to.
#[derive(Debug, Clone)]
pub struct WriteNotice {
    pub table: TableName,
    pub write_id: WriteId,
    /// Empty for a table without partitions.
    pub partition: String,
    /// The way from the partition's folder down to the file's.
    pub subfolder: String,
    /// Any one file of the write. The metastore looks for its name in `subfolder`, and reads its checksum.
    pub file: Location,
}

impl Metastore {
    pub async fn transactions(&self) -> Result<Visibility<TxnId>> {
        let reply = self.call("get_open_txns", Struct::new(), &[]).await?.take_child(0).unwrap_or_default();
        let highest = TxnId(reply.integer(1).ok_or_else(|| self.malformed("no highest transaction"))?);
        let mut txns = Visibility { highest, ..Visibility::default() };
        txns.add_uncommitted(&reply, 2, 4, TxnId);
        Ok(txns)
    }

    pub async fn highest_write_id(&self, table: &TableName) -> Result<WriteId> {
        let request = Struct::new().with(1, &table.database).with(2, &table.table);
        let reply = self.request("get_max_allocated_table_write_id", request, &[]).await?;
        reply.integer(1).map(WriteId).ok_or_else(|| self.malformed("no highest write id"))
    }

    /// The state of every write id of these tables, which need not exist.
    pub async fn write_ids(&self, tables: Vec<TableName>) -> Result<BTreeMap<TableName, Visibility<WriteId>>> {
        if tables.is_empty() {
            return Ok(BTreeMap::new());
        }
        let highest = stream::iter(tables.clone()).map(|table| async move { self.highest_write_id(&table).await });
        let highest: Vec<WriteId> = highest.buffered(CONCURRENT_CALLS).try_collect().await?;
        let replies = self.valid_write_ids(&tables, None).await?;
        let mut states = BTreeMap::new();
        for ((table, highest), reply) in tables.into_iter().zip(highest).zip(replies) {
            let mut state = Visibility { highest, ..Visibility::default() };
            state.add_uncommitted(&reply, 3, 5, WriteId);
            let told = reply.integer(2).unwrap_or_default();
            if told < highest.0 && reply.integers(3).eq([told]) {
                self.find_untold_write_ids(&table, &mut state).await?;
            }
            states.insert(table, state);
        }
        Ok(states)
    }

    pub async fn write_ids_of(&self, table: &TableName) -> Result<Visibility<WriteId>> {
        Ok(self.write_ids(vec![table.clone()]).await?.remove(table).unwrap_or_default())
    }

    /// When Hive remembers no committed write of a table, it reports only the lowest uncommitted one. To hear of the
    /// others, ask as if half of the uncommitted transactions had committed, halving them in enough ways to part any two.
    async fn find_untold_write_ids(&self, table: &TableName, state: &mut Visibility<WriteId>) -> Result<()> {
        let txns = self.transactions().await?;
        let uncommitted: Vec<&TxnId> = txns.open.union(&txns.aborted).collect();
        for bit in 0..=uncommitted.len().checked_ilog2().unwrap_or(0) {
            for side in [0, 1] {
                let half = || uncommitted.iter().enumerate().filter(|(index, _)| index >> bit & 1 == side);
                let listed = |aborted: bool| {
                    let ids = half().filter(|(_, txn)| txns.aborted.contains(txn) == aborted);
                    ids.map(|(_, txn)| txn.to_string()).collect::<Vec<_>>().join(",")
                };
                let lowest_open = half().map(|(_, txn)| **txn).find(|txn| txns.open.contains(txn));
                let lowest_open = lowest_open.unwrap_or(TxnId(i64::MAX));
                let pretended = format!("{}:{lowest_open}:{}:{}", txns.highest, listed(false), listed(true));
                for reply in self.valid_write_ids(std::slice::from_ref(table), Some(pretended)).await? {
                    state.add_uncommitted(&reply, 3, 5, WriteId);
                }
            }
        }
        state.open.retain(|id| !state.aborted.contains(id));
        Ok(())
    }

    async fn valid_write_ids(&self, tables: &[TableName], txns: Option<String>) -> Result<Vec<Struct>> {
        let request =
            Struct::new().with(1, Value::texts(tables.iter().map(TableName::to_string))).with_optional(2, txns);
        let replies = self.request("get_valid_write_ids", request, &[]).await?.take_children(1);
        if replies.len() == tables.len() { Ok(replies) } else { Err(self.malformed("write ids of too few tables")) }
    }

    /// Makes the ids up to `highest` read as committed. Does nothing if the table has ever had a write id.
    pub async fn seed_write_ids(&self, table: &TableName, highest: WriteId) -> Result<()> {
        let request = Struct::new().with(1, all_committed(table, highest)).with(2, user_name()).with(3, host_name());
        self.request("repl_tbl_writeid_state", request.with(4, &table.database).with(5, &table.table), &[])
            .await
            .map(drop)
    }

    pub async fn heartbeat(&self, txn: TxnId) -> Result<()> {
        self.request("heartbeat", Struct::new().with(2, txn), &[]).await.map(drop)
    }

    pub fn replay(&self, policy: &str) -> Replay {
        Replay { metastore: self.clone(), policy: policy.to_owned(), user: user_name(), host: host_name() }
    }
}

/// Hive's text for the write ids of a reader who sees everything up to `highest`.
pub(super) fn all_committed(table: &TableName, highest: WriteId) -> String {
    format!("{table}:{highest}:{}::", i64::MAX)
}

/// A target's transactions, addressed by their ids on the source.
pub struct Replay {
    metastore: Metastore,
    /// The name under which the target maps the source's ids to its own. It must start with a database's name and a dot.
    policy: String,
    user: String,
    host: String,
}

impl Replay {
    /// Hive opens no more in one call, unless `hive.txn.max.open.batch` is changed.
    pub const MAX_OPEN_BATCH: usize = 1000;

    /// Returns the target's ids. If any of `txns` is open already, opens none and returns the ids of those that are.
    pub async fn open(&self, txns: &[TxnId]) -> Result<Vec<TxnId>> {
        let request = Struct::new().with(1, txns.len() as i32).with(2, &self.user).with(3, &self.host);
        let request = request.with(5, &self.policy).with(6, Value::longs(txns.iter().map(|txn| txn.0)));
        let reply = self.metastore.request("open_txns", request.with(7, REPL_CREATED), &[]).await?;
        Ok(reply.integers(1).map(TxnId).collect())
    }

    /// Deals out consecutive write ids from the first one given, in the order of the target's transaction ids.
    /// Returns the target's transactions with what they got: nothing if one is not open.
    pub async fn allocate(
        &self,
        table: &TableName,
        ids: &[(TxnId, WriteId)],
        reallocate: bool,
    ) -> Result<Vec<(TxnId, WriteId)>> {
        let pairs = Value::structs(ids.iter().map(|(txn, id)| Struct::new().with(1, *txn).with(2, *id)));
        let request = Struct::new().with(1, &table.database).with(2, &table.table).with(4, &self.policy);
        let request = request.with(5, pairs).with(6, reallocate);
        let reply = self.metastore.request("allocate_table_write_ids", request, &[]).await?;
        let pair = |pair: &Struct| Some((TxnId(pair.integer(1)?), WriteId(pair.integer(2)?)));
        Ok(reply.children(1).filter_map(pair).collect())
    }

    /// Succeeds, and does nothing, if the transaction is not open.
    pub async fn commit(&self, txn: TxnId, notices: &[WriteNotice]) -> Result<()> {
        let info = |notice: &WriteNotice| {
            let fields =
                Struct::new().with(1, notice.write_id).with(2, &notice.table.database).with(3, &notice.table.table);
            let partition = Some(&notice.partition).filter(|name| !name.is_empty());
            fields.with(4, format!("{}###{}", notice.file, notice.subfolder)).with_optional(5, partition)
        };
        let infos = (!notices.is_empty()).then(|| Value::structs(notices.iter().map(info)));
        let request = Struct::new().with(1, txn).with(2, &self.policy).with_optional(3, infos).with(7, REPL_CREATED);
        self.metastore.request("commit_txn", request, &[]).await.map(drop)
    }

    /// Succeeds, and does nothing, if the transaction is not open.
    pub async fn abort(&self, txn: TxnId) -> Result<()> {
        let request = Struct::new().with(1, txn).with(2, &self.policy).with(3, REPL_CREATED);
        self.metastore.request("abort_txn", request, &[]).await.map(drop)
    }
}
