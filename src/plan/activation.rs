//! Ends holds: takes tables from where the target has them to a snapshot of the source at the cursor.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hivereplay_events::objects::{Database, Partition, Stored, Table};
use hivereplay_events::{TableName, TxnId, WriteId};

use super::state::{Image, Statistics};
use super::{Batch, Commit, Hold, Obstacle, Planner, Route, Step, TableStep, Write};
use crate::metastore::Visibility;

/// What the planner knows of a held table, for the reconciler to work from.
#[derive(Debug, Clone)]
pub struct Expectation {
    pub route: Arc<Route>,
    pub truncated: BTreeMap<String, WriteId>,
    target_highest: WriteId,
    /// The write ids that we left open on the target.
    target_open: BTreeSet<WriteId>,
}

impl Expectation {
    /// Whether the target's table, or its absence, is as we left it.
    pub fn check(&self, exists: bool, found: &Visibility<WriteId>) -> Result<(), String> {
        let table = &self.route.target;
        if !exists && found.highest > WriteId(0) {
            return Err(format!(
                "the target remembers write ids of a dropped {table}; create an ACID table of that name there, and drop it"
            ));
        }
        let fault = match self.target_open.difference(&found.open).next() {
            _ if !exists => return Ok(()),
            _ if found.highest != self.target_highest => {
                format!(
                    "the target's write id is {}, not {}, so someone else wrote there",
                    found.highest, self.target_highest
                )
            }
            Some(id) => format!("write {id} was ended on the target, and not by us"),
            None => return Ok(()),
        };
        Err(format!("{fault}; drop {table} on the target to have it copied again"))
    }
}

/// A table as the source had it at the cursor. Its files are on the target, where no reader sees them yet.
#[derive(Debug, Clone)]
pub struct Snapshot {
    pub table: Table,
    pub partitions: Vec<Partition>,
    pub write_ids: Visibility<WriteId>,
    pub exists_on_target: bool,
    /// For [`TableStep::Install`].
    pub staged: Vec<(String, String)>,
}

/// A snapshot's objects as the target is to have them, with the statistics that are exact.
struct Images {
    table: Table,
    partitions: Vec<(String, Partition)>,
    exact: Vec<(String, Statistics)>,
}

impl Planner {
    /// Takes up held tables, as the source has them now: plans their databases, and claims those that are new.
    pub fn admit(&mut self, databases: &[Database], tables: &[Table]) -> Batch {
        self.batch(|planner| {
            databases.iter().for_each(|database| planner.put_database(database));
            for table in tables {
                let name = table.name();
                if planner.state.tables.get(&name).is_none_or(|state| state.route.is_some()) {
                    continue;
                }
                match planner.scope.route(table).map(Arc::new) {
                    Ok(route) => {
                        planner.builder.push_for(&route, TableStep::Claim);
                        planner.state.tables.entry(&name).route = Some(route);
                    }
                    Err(obstacle) => planner.hold(&name, obstacle, planner.cursor().next()),
                }
            }
        })
    }

    /// `None` unless the table is claimed and a snapshot can end its hold.
    pub fn expectation(&self, table: &TableName) -> Option<Expectation> {
        let state = self.state.tables.get(table)?;
        let hold = state.hold.as_ref().filter(|hold| hold.heals())?;
        let written = self.state.txns.values().filter_map(|txn| txn.writes.get(table)).map(|write| write.id);
        Some(Expectation {
            route: state.route.clone()?,
            truncated: hold.truncated.clone(),
            target_highest: state.target_highest,
            target_open: written.filter(|id| *id <= state.target_highest).collect(),
        })
    }

    /// The table's write ids exactly as they were at the cursor, from readings of the source before and after it.
    pub fn write_ids_at_cursor(
        &self,
        table: &TableName,
        before: &Visibility<WriteId>,
        after: &Visibility<WriteId>,
    ) -> Result<Visibility<WriteId>, String> {
        let state = &self.state.tables[table];
        if let Some(id) = before.open.iter().find(|id| state.first_seen.is_none_or(|first| **id < first)) {
            return Err(format!("write {id} began before this policy took up the table, and has to end first"));
        }
        let highest = before.highest.max(state.source_highest);
        if highest < state.target_highest {
            return Err(format!("the source's write id {highest} is below the target's {}", state.target_highest));
        }
        let open: BTreeSet<WriteId> = self.open_writes(table).map(|(_, id)| id).collect();
        Ok(Visibility { highest, aborted: after.aborted.difference(&open).copied().collect(), open })
    }

    /// Ends the holds of those tables whose partners are ready too. Forgets those that are `gone` from the source, if
    /// the target never got any of them.
    pub fn activate(&mut self, snapshots: Vec<Snapshot>, gone: &[TableName]) -> Batch {
        for table in gone {
            if self.state.tables.get(table).is_some_and(|state| state.route.is_none()) {
                self.forget(table);
            }
        }
        let mut ready = BTreeMap::new();
        for snapshot in snapshots {
            let name = snapshot.table.name();
            let Some(Expectation { route, .. }) = self.expectation(&name) else { continue };
            match self.images(&route, &snapshot) {
                Ok(images) => _ = ready.insert(name, (route, snapshot, images)),
                Err(obstacle) => self.hold(&name, obstacle, self.cursor().next()),
            }
        }
        while let Some((name, partner)) =
            ready.keys().find_map(|name| Some((name.clone(), self.missing_partner(name, &ready)?)))
        {
            let reason = format!("it shares a transaction with {partner}, which is held");
            self.hold(&name, Obstacle::failed(reason), self.cursor().next());
            ready.remove(&name);
        }

        let mut healed: Vec<(TableName, Hold)> = Vec::new();
        let mut batch = self.batch(|planner| {
            let mut goals = Vec::new();
            for (name, (route, snapshot, images)) in ready {
                healed.extend(planner.state.tables.entry(&name).hold.take().map(|hold| (name, hold)));
                planner.describe(&route, &snapshot, images);
                goals.push((route, snapshot.write_ids));
            }
            planner.commit_stranded();
            goals.iter().for_each(|(route, write_ids)| planner.catch_up(route, write_ids));
        });
        batch.healed = healed;
        batch
    }

    fn missing_partner<T>(&self, table: &TableName, ready: &BTreeMap<TableName, T>) -> Option<TableName> {
        let is_held = |name: &TableName| self.state.tables.get(name).is_some_and(|state| state.hold.is_some());
        let partners = &self.state.tables[table].hold.as_ref()?.partners;
        partners.iter().find(|partner| is_held(partner) && !ready.contains_key(partner)).cloned()
    }

    fn images(&self, route: &Route, snapshot: &Snapshot) -> Result<Images, Obstacle> {
        let miscounted = &self.state.tables[&route.source].miscounted;
        let write_ids = &snapshot.write_ids;
        let mut exact = Vec::new();
        // The objects were read after the cursor, so one that a later write has touched is not the cursor's.
        let mut consider = |name: &str, write_id, statistics| {
            if write_ids.open.is_empty() && write_ids.is_committed(write_id) && !miscounted.contains(name) {
                exact.push((name.to_owned(), statistics));
            }
        };
        let table = route.table(snapshot.table.clone())?;
        consider("", snapshot.table.write_id(), statistics_of(&snapshot.table, Image::Table(table.clone())));
        let mut partitions = Vec::new();
        for source in &snapshot.partitions {
            let (name, partition) = route.partition(&snapshot.table, source.clone())?;
            consider(&name, source.write_id(), statistics_of(source, Image::Partition(partition.clone())));
            partitions.push((name, partition));
        }
        Ok(Images { table, partitions, exact })
    }

    fn describe(&mut self, route: &Arc<Route>, snapshot: &Snapshot, images: Images) {
        let highest = snapshot.write_ids.highest;
        if snapshot.exists_on_target {
            self.builder.alter_table(route, images.table, highest);
        } else {
            self.state.tables.entry(&route.source).target_highest = WriteId(0);
            self.builder.push_for(route, TableStep::Create(images.table));
        }
        if !images.partitions.is_empty() {
            let all = images.partitions.iter().map(|(_, partition)| partition.clone()).collect();
            self.builder.push_for(route, TableStep::AddPartitions(all));
        }
        if snapshot.exists_on_target {
            self.builder.alter_partitions(route, images.partitions, highest);
        }
        if !snapshot.staged.is_empty() {
            self.builder.push_for(route, TableStep::Install(snapshot.staged.clone()));
        }
        // Hive takes no word on statistics without a write id.
        for (name, statistics) in images.exact.into_iter().filter(|_| highest > WriteId(0)) {
            self.trust(route, name, statistics, highest);
        }
        // These have missed images while the table was held.
        self.mark_concurrent(&route.source);
    }

    /// Commits, in the source's order, the stranded transactions whose tables are no longer held.
    fn commit_stranded(&mut self) {
        let is_free = |table: &TableName| self.live_route(table).is_some();
        let free = self.state.txns.iter().filter(|(_, txn)| txn.writes.keys().all(is_free));
        let mut order: Vec<_> = free.filter_map(|(id, txn)| Some((txn.stranded_at?, *id))).collect();
        order.sort();
        order.into_iter().for_each(|(_, id)| self.commit_in_place(id));
    }

    /// Brings the target's write ids up to the snapshot's. A jump makes every lower id read as committed, so it stops
    /// below the lowest open one; from there each id goes to its open transaction, or to one made up for it.
    fn catch_up(&mut self, route: &Arc<Route>, goal: &Visibility<WriteId>) {
        let state = self.state.tables.entry(&route.source);
        state.source_highest = goal.highest;
        let mut next = state.target_highest.next();
        let settled = goal.open.first().map_or(goal.highest, |lowest| lowest.previous());
        if settled >= next && state.target_highest == WriteId(0) {
            (state.target_highest, next) = (settled, settled.next());
            self.builder.push_for(route, TableStep::Seed(settled));
        }
        let writers: BTreeMap<WriteId, TxnId> = self.open_writes(&route.source).map(|(txn, id)| (id, txn)).collect();
        let mut fillers = Vec::new();
        for id in (next.max(settled).0..=goal.highest.0).map(WriteId) {
            if let Some(txn) = writers.get(&id) {
                self.allocate_on_target(route, *txn, id, self.state.txns[txn].open_on_target);
                continue;
            }
            self.state.position.fillers += 1;
            let txn = TxnId(-self.state.position.fillers);
            self.allocate_on_target(route, txn, id, false);
            fillers.push(Commit { txn, origin: None, writes: vec![Write::in_place(route.clone(), id)] });
        }
        fillers.into_iter().for_each(|commit| self.builder.push(Step::Commit(Arc::new(commit))));
    }
}

fn statistics_of(source: &impl Stored, image: Image) -> Statistics {
    // An empty table's columns still have the bounds from before it was overwritten.
    let columns = source.column_statistics().filter(|_| source.parameter("numRows") != Some("0"));
    Statistics { image: Some(image), columns, accuracy: source.accuracy() }
}
