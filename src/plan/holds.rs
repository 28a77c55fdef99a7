//! Tables that fall behind: why, with which others, and what becomes of their steps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hivereplay_events::objects::Database;
use hivereplay_events::{EventId, TableName, TxnId, WriteId};

use super::state::OpenWrite;
use super::{
    Batch, Commit, FUNCTIONS, Hold, HoldKind, Obstacle, Planner, Rejection, Route, Step, TableState, TableStep, Txn,
    Write, is_table,
};

/// The reason of every hold of the kind [`HoldKind::Bootstrap`].
pub const FIRST_COPY: &str = "its first copy is under way";

impl Planner {
    /// Holds a table, or adds to its hold. The reason given is the latest of those that a snapshot can mend, or the
    /// first that none can.
    pub fn hold(&mut self, table: &TableName, obstacle: Obstacle, since: EventId) {
        let Obstacle { kind, reason } = obstacle;
        let fresh = || Hold {
            kind,
            reason: reason.clone(),
            since,
            partners: BTreeSet::new(),
            truncated: BTreeMap::new(),
            has_gaps: false,
        };
        let hold = self.state.tables.entry(table).hold.get_or_insert_with(fresh);
        hold.since = hold.since.min(since);
        if kind > hold.kind || (hold.heals() && kind == hold.kind) {
            (hold.kind, hold.reason) = (kind, reason);
        }
    }

    /// Holds something of a database that is not a table, under a name that no table can have.
    pub(super) fn hold_database(&mut self, database: &str, part: &str, obstacle: Obstacle) {
        if self.scope.rule(database).is_some() {
            self.hold(&TableName::new(database, part), obstacle, self.cursor());
        }
    }

    /// No commit depends on a function, so they are named without holding anything back.
    pub fn note_functions(&mut self, database: &str) {
        let obstacle = Obstacle { kind: HoldKind::Unprotected, ..Obstacle::unsupported("the database has functions") };
        self.hold_database(database, FUNCTIONS, obstacle);
    }

    pub(super) fn await_bootstrap(&mut self, table: &TableName, since: EventId) {
        self.hold(table, Obstacle { kind: HoldKind::Bootstrap, reason: FIRST_COPY.into() }, since);
    }

    /// Brings the known tables in line with the policy's selection, given what the source has.
    pub fn select(&mut self, databases: &[Database], on_source: &[TableName]) -> Batch {
        self.batch(|planner| {
            databases.iter().for_each(|database| planner.put_database(database));
            let selected = |table: &TableName| match is_table(table) {
                false => planner.scope.rule(&table.database).is_some(),
                true => planner.scope.selects(table),
            };
            let unwanted: Vec<_> = planner.state.tables.keys().filter(|table| !selected(table)).cloned().collect();
            let new = on_source.iter().filter(|table| selected(table) && !planner.state.tables.contains_key(table));
            new.collect::<Vec<_>>().into_iter().for_each(|table| planner.await_bootstrap(table, Hold::ALWAYS));
            unwanted.iter().for_each(|table| planner.forget(table));
        })
    }

    pub(super) fn forget(&mut self, table: &TableName) {
        self.discard_uncommitted(table);
        self.state.tables.remove(table);
        let writers = self.state.txns.iter().filter(|(_, txn)| txn.writes.contains_key(table));
        for id in writers.map(|(id, _)| *id).collect::<Vec<_>>() {
            let txn = self.state.txns.entry(&id);
            txn.writes.remove(table);
            if txn.writes.is_empty() && txn.stranded_at.is_some() {
                self.state.txns.remove(&id);
                self.builder.push(Step::Abort(id));
            }
        }
    }

    fn discard_uncommitted(&mut self, table: &TableName) {
        let ids: Vec<_> = self.state.txns.values().filter_map(|txn| Some(txn.writes.get(table)?.id)).collect();
        if let Some(state) = self.state.tables.get(table).filter(|_| !ids.is_empty())
            && let Some(route) = &state.route
        {
            self.builder.push_for(route, TableStep::Discard(ids, state.target_highest));
        }
    }

    /// Ends, without their files, the stranded transactions that no snapshot will ever complete: while one is open,
    /// the target's cleaner removes nothing, from any table. No copy may be under way.
    pub fn abandon_hopeless_txns(&mut self) -> Batch {
        self.batch(|planner| {
            let is_hopeless = |table| {
                planner
                    .state
                    .tables
                    .get(table)
                    .is_some_and(|state| state.hold.as_ref().is_some_and(|hold| !hold.heals()))
            };
            let stranded = planner
                .state
                .txns
                .iter()
                .filter(|(_, txn)| txn.stranded_at.is_some() && txn.writes.keys().all(is_hopeless));
            let hopeless: Vec<(TxnId, Txn)> = stranded.map(|(id, txn)| (*id, txn.clone())).collect();
            for table in hopeless.iter().flat_map(|(_, txn)| txn.writes.keys()).collect::<BTreeSet<_>>() {
                planner.discard_uncommitted(table);
                planner.state.tables.entry(table).hold.iter_mut().for_each(|hold| hold.has_gaps = true);
            }
            hopeless.into_iter().for_each(|(id, _)| planner.commit_in_place(id));
        })
    }

    /// Commits a stranded transaction with whatever files lie on the target.
    pub(super) fn commit_in_place(&mut self, id: TxnId) {
        let txn = self.state.txns.remove(&id).unwrap_or_default();
        let allocated = txn.writes.iter().filter_map(|(table, write)| {
            let state = self.state.tables.get(table).filter(|state| write.id <= state.target_highest)?;
            Some(Write::in_place(state.route.clone()?, write.id))
        });
        self.builder.push(Step::Commit(Arc::new(Commit { txn: id, origin: None, writes: allocated.collect() })));
    }

    /// Sets aside a committed transaction of which some table is held. Its other tables must not show their half of it.
    pub(super) fn strand(&mut self, id: TxnId, mut txn: Txn, tables: &BTreeSet<TableName>, since: EventId) {
        let cause = tables.iter().find(|table| self.live_route(table).is_none()).cloned();
        for table in tables {
            if let Some(cause) = cause.as_ref().filter(|_| self.live_route(table).is_some()) {
                self.hold(
                    table,
                    Obstacle::failed(format!("it shares transaction {id} with {cause}, which is held")),
                    since,
                );
            }
            let Some(hold) = self.state.tables.get_mut(table).and_then(|state| state.hold.as_mut()) else { continue };
            hold.since = hold.since.min(since);
            if let Some(write) = txn.writes.get_mut(table) {
                write.statistics.clear();
                for partition in write.truncated.drain(..) {
                    let latest = hold.truncated.entry(partition).or_default();
                    *latest = write.id.max(*latest);
                }
            }
        }
        self.link(tables);
        if txn.open_on_target {
            *self.state.txns.entry(&id) = Txn { stranded_at: Some(since), ..txn };
        }
    }

    /// Makes held tables each other's partners.
    pub(super) fn link(&mut self, tables: &BTreeSet<TableName>) {
        for table in tables {
            if let Some(hold) = self.state.tables.get_mut(table).and_then(|state| state.hold.as_mut()) {
                hold.partners.extend(tables.iter().filter(|other| *other != table).cloned());
            }
        }
    }

    /// Holds a table whose step cannot succeed. `batch` has the steps not yet run; it is left with those that still can.
    pub fn reject(&mut self, batch: &mut Batch, rejection: Rejection) {
        let since = batch.after.next();
        let mut failed = BTreeSet::new();
        let mut discards: BTreeMap<TableName, Vec<WriteId>> = BTreeMap::new();
        self.fail(batch, &mut failed, &rejection.table, &rejection.reason, since);
        for step in std::mem::take(&mut batch.steps) {
            match step {
                Step::Table(route, step) if failed.contains(&route.source) => self.undo(&route, &step),
                Step::Commit(commit) if commit.writes.iter().any(|write| failed.contains(&write.route.source)) => {
                    let reason =
                        format!("it shares transaction {} with {}, which is held", commit.txn, rejection.table);
                    for write in &commit.writes {
                        self.fail(batch, &mut failed, &write.route.source, &reason, since);
                        if commit.origin.is_some() {
                            discards.entry(write.route.source.clone()).or_default().push(write.id);
                        }
                    }
                    self.strand_planned(&commit, since);
                }
                step => batch.steps.push_back(step),
            }
        }
        for (table, ids) in discards {
            if let TableState { route: Some(route), target_highest, .. } = &self.state.tables[&table] {
                batch.steps.push_front(Step::Table(route.clone(), TableStep::Discard(ids, *target_highest)));
            }
        }
    }

    fn fail(
        &mut self,
        batch: &mut Batch,
        failed: &mut BTreeSet<TableName>,
        table: &TableName,
        reason: &str,
        since: EventId,
    ) {
        if !failed.insert(table.clone()) {
            return;
        }
        if let Some(index) = batch.healed.iter().position(|(healed, _)| healed == table) {
            let (_, hold) = batch.healed.remove(index);
            let partners = hold.partners.iter().filter(|partner| batch.healed.iter().any(|(name, _)| name == *partner));
            let partners: Vec<TableName> = partners.cloned().collect();
            self.state.tables.entry(table).hold = Some(hold);
            for partner in partners {
                self.fail(
                    batch,
                    failed,
                    &partner,
                    &format!("it shares a transaction with {table}, which is held"),
                    since,
                );
            }
        }
        self.hold(table, Obstacle::failed(reason), since);
    }

    /// Takes back what planning a step did to the state.
    fn undo(&mut self, route: &Route, step: &TableStep) {
        let state = self.state.tables.entry(&route.source);
        match step {
            TableStep::Claim => state.route = None,
            TableStep::Seed(_) => state.target_highest = WriteId(0),
            TableStep::Allocate(allocation) if !allocation.ids.is_empty() => {
                state.target_highest = state.target_highest.min(allocation.after);
            }
            _ => {}
        }
    }

    fn strand_planned(&mut self, commit: &Commit, since: EventId) {
        let writes = commit.writes.iter().map(|write| {
            let open = OpenWrite {
                id: write.id,
                truncated: write.truncated.clone(),
                alone: false,
                statistics: BTreeMap::new(),
            };
            (write.route.source.clone(), open)
        });
        let txn = Txn { open_on_target: true, stranded_at: None, writes: writes.collect() };
        let tables = txn.writes.keys().cloned().collect();
        self.strand(commit.txn, txn, &tables, commit.origin.map_or(since, |origin| origin.event));
    }
}
