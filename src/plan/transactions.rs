//! Allocations, commits and aborts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hivereplay_events::{TableName, TxnId, WriteId, WriteInfo};

use super::state::OpenWrite;
use super::{Allocation, Batch, Commit, Obstacle, Origin, Planner, Route, Step, Txn, Write};
use crate::acid::DataPath;
use crate::metastore::Visibility;
use crate::storage::Location;

impl Planner {
    /// The transactions that are open on the source as of the cursor.
    pub fn open_txns(&self) -> impl Iterator<Item = TxnId> {
        self.state.txns.iter().filter(|(_, txn)| txn.stranded_at.is_none()).map(|(id, _)| *id)
    }

    /// Ends those of `suspects` that the source has ended without an event, as it does on a write conflict.
    /// The cursor must have passed every event that existed when `source` was read.
    pub fn end_silent_txns(&mut self, suspects: &[TxnId], source: &Visibility<TxnId>) -> Batch {
        self.batch(|planner| {
            let ended = planner.open_txns().filter(|txn| suspects.contains(txn) && source.has_ended(*txn));
            for txn in ended.collect::<Vec<_>>() {
                if source.aborted.contains(&txn) {
                    planner.abort(txn);
                    continue;
                }
                // The source has forgotten the abort, so its readers see whatever files are left. So will the target's.
                let mut writes = std::mem::take(&mut planner.state.txns.entry(&txn).writes);
                for (table, write) in &mut writes {
                    planner.note_miscount(table, write);
                    write.truncated.clear();
                }
                planner.state.txns.entry(&txn).writes = writes;
                planner.commit(txn, None, &[]);
            }
        })
    }

    /// The table's writes that are open on the source as of the cursor.
    pub(super) fn open_writes(&self, table: &TableName) -> impl Iterator<Item = (TxnId, WriteId)> {
        self.open_txns().filter_map(move |txn| Some((txn, self.state.txns[&txn].writes.get(table)?.id)))
    }

    pub(super) fn open_write_mut(&mut self, table: &TableName, id: WriteId) -> Option<&mut OpenWrite> {
        let (txn, _) = self.open_writes(table).find(|(_, open)| *open == id)?;
        self.state.txns.get_mut(&txn)?.writes.get_mut(table)
    }

    /// Transactions are opened here, not at their own event: most are reads, and never come here.
    pub(super) fn allocate(&mut self, table: &TableName, txn: TxnId, id: WriteId) {
        let earlier = self.state.txns.get(&txn).and_then(|txn| txn.writes.get(table)).map(|write| write.id);
        if !self.scope.selects(table) || earlier == Some(id) {
            return;
        }
        let others = self.open_writes(table).any(|(other, _)| other != txn);
        let started_late = self.state.tables.get(table).is_none_or(|state| txn > state.concurrent_through);
        let write = OpenWrite { id, truncated: Vec::new(), alone: started_late, statistics: BTreeMap::new() };
        self.state.txns.entry(&txn).writes.insert(table.clone(), write);
        if others {
            self.mark_concurrent(table);
        }
        // CREATE TABLE AS SELECT allocates before its table exists.
        if self.state.tables.contains_key(table) {
            self.replay_allocation(table, txn, id, earlier.is_some());
        }
    }

    pub(super) fn allocate_earlier_writes(&mut self, table: &TableName) {
        let mut writes: Vec<_> = self.open_writes(table).collect();
        writes.sort_by_key(|(_, id)| *id);
        writes.into_iter().for_each(|(txn, id)| self.replay_allocation(table, txn, id, false));
    }

    fn replay_allocation(&mut self, table: &TableName, txn: TxnId, id: WriteId, reallocate: bool) {
        let state = self.state.tables.entry(table);
        (state.source_highest, state.first_seen) = (id, state.first_seen.or(Some(id)));
        let highest = state.target_highest;
        let Some(route) = self.live_route(table) else { return };
        // A new table may inherit ids from an attempt to create it that failed.
        if id == highest.next() || (highest == WriteId(0) && id > highest) {
            self.allocate_on_target(&route, txn, id, reallocate);
        } else {
            let reason = format!("the source went from write id {highest} to {id}");
            self.hold(table, Obstacle::failed(reason), self.cursor());
        }
    }

    pub(super) fn allocate_on_target(&mut self, route: &Arc<Route>, txn: TxnId, id: WriteId, reallocate: bool) {
        let already_open =
            self.state.txns.get_mut(&txn).is_some_and(|txn| std::mem::replace(&mut txn.open_on_target, true));
        if !already_open {
            self.builder.open(txn);
        }
        let after = std::mem::replace(&mut self.state.tables.entry(&route.source).target_highest, id);
        self.builder.allocate(route, Allocation { after, ids: vec![(txn, id)], reallocate });
    }

    pub(super) fn note_truncate(&mut self, table: &TableName, partitions: Vec<String>, id: WriteId) {
        partitions.iter().for_each(|partition| self.trust_count_again(table, partition));
        let lacks_data = self
            .state
            .tables
            .get(table)
            .is_some_and(|state| state.hold.is_some() && state.target_highest == WriteId(0));
        match self.open_write_mut(table, id) {
            Some(write) => write.truncated.extend(partitions),
            // Its transaction is older than the policy, and the first snapshot waits for it.
            None if lacks_data => {}
            None => {
                let what = format!("event {} truncates it outside a transaction", self.cursor());
                self.obstruct(table, Obstacle::unsupported(what));
            }
        }
    }

    pub(super) fn abort(&mut self, id: TxnId) {
        let Some(mut txn) = self.end(id) else { return };
        txn.writes.iter_mut().for_each(|(table, write)| self.note_miscount(table, write));
        if txn.open_on_target {
            self.builder.push(Step::Abort(id));
        }
    }

    fn note_miscount(&mut self, table: &TableName, write: &mut OpenWrite) {
        let counted =
            std::mem::take(&mut write.statistics).into_iter().filter(|(_, reported)| reported.accuracy.row_count);
        if let Some(state) = self.state.tables.get_mut(table) {
            state.miscounted.extend(counted.map(|(partition, _)| partition));
        }
    }

    fn end(&mut self, id: TxnId) -> Option<Txn> {
        self.state.txns.get(&id).filter(|txn| txn.stranded_at.is_none())?;
        let txn = self.state.txns.remove(&id)?;
        for table in txn.writes.keys() {
            self.state
                .tables
                .get_mut(table)
                .into_iter()
                .for_each(|state| state.concurrent_through = self.state.position.newest_txn);
        }
        Some(txn)
    }

    pub(super) fn commit(&mut self, id: TxnId, origin: Option<Origin>, infos: &[WriteInfo]) {
        let mut txn = self.end(id).unwrap_or_default();
        let with_files: BTreeSet<TableName> =
            infos.iter().map(WriteInfo::table_name).filter(|table| self.scope.selects(table)).collect();
        let mut logged = BTreeMap::new();
        for table in &with_files {
            let Some(route) = self.route_for_event(table) else { continue };
            let write = txn.writes.get(table).ok_or_else(|| "there was no event for its write id".to_owned());
            match write.and_then(|write| logged_files(&route, write.id, infos)) {
                Ok(files) => _ = logged.insert(table.clone(), files),
                Err(fault) => self.hold(table, Obstacle::failed(format!("transaction {id}: {fault}")), self.cursor()),
            }
        }
        // What is left unknown was to be created by this transaction, and was not.
        txn.writes.retain(|table, _| self.state.tables.contains_key(table));
        let tables: BTreeSet<TableName> = txn.writes.keys().cloned().chain(with_files).collect();
        if tables.iter().any(|table| self.live_route(table).is_none()) {
            return self.strand(id, txn, &tables, self.cursor());
        }
        if txn.open_on_target {
            let plan = |(table, write): (TableName, OpenWrite)| {
                // A truncate logs no files, and has none.
                let files = logged.remove(&table).unwrap_or_else(|| (!write.truncated.is_empty()).then(Vec::new));
                self.plan_write(&table, write, files)
            };
            let writes = txn.writes.into_iter().map(plan).collect();
            self.builder.push(Step::Commit(Arc::new(Commit { txn: id, origin, writes })));
        }
    }

    fn plan_write(&mut self, table: &TableName, mut write: OpenWrite, files: Option<Vec<String>>) -> Write {
        let route = self.live_route(table).expect("a commit is planned only if all its tables are live");
        let (id, mut truncated) = (write.id, std::mem::take(&mut write.truncated));
        truncated.sort();
        truncated.dedup();
        // The write log's rows expire one by one, so it is whole only if it has every partition that the write altered.
        let is_whole = |files: &Vec<String>| {
            let logged = files.iter().filter_map(|path| Some(DataPath::parse(path, route.partition_keys)?.partition));
            let known: BTreeSet<&str> = logged.chain(truncated.iter().map(String::as_str)).chain([""]).collect();
            write.statistics.keys().all(|partition| known.contains(partition.as_str()))
        };
        let files = files.filter(is_whole);
        let touched = write.statistics.keys().filter(|_| files.is_none()).cloned().collect();
        let paths = files.iter().flatten().filter_map(|path| DataPath::parse(path, route.partition_keys));
        self.settle_statistics(&route, write, paths.map(|path| path.partition).collect());
        let is_lowest_open = self.open_writes(table).all(|(_, other)| other > id);
        Write { route, id, files, touched, truncated, is_lowest_open }
    }
}

/// The paths below the table's folder of what the write log names, or `None` if it leaves a partition's files unnamed.
/// Only this write's own folders are accepted, so no event can make us read or write anywhere else.
fn logged_files(route: &Route, id: WriteId, infos: &[WriteInfo]) -> Result<Option<Vec<String>>, String> {
    let infos: Vec<_> = infos.iter().filter(|info| info.table_name() == route.source).collect();
    let own_path = |uri: &str| {
        let path = Location::parse(uri).ok()?.within(&route.from)?.to_owned();
        DataPath::parse(&path, route.partition_keys)?.folder.is_written_by(id).then_some(path)
    };
    let checked = |uri| own_path(uri).ok_or_else(|| format!("{uri} is not in a folder of write {id} alone"));
    let paths: BTreeSet<String> =
        infos.iter().flat_map(|info| info.file_uris()).map(checked).collect::<Result<_, _>>()?;
    Ok(infos.iter().all(|info| !info.files.is_empty()).then(|| paths.into_iter().collect()))
}
