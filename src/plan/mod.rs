//! Decides what the target must do. A state machine without I/O: events, snapshots and failures go in, steps come out.
//!
//! Its state is that of the target once every step handed out has been run, or handed back through [`Planner::reject`].

mod activation;
mod builder;
mod catalog;
mod holds;
mod scope;
mod state;
mod statistics;
mod step;
#[cfg(test)]
mod tests;
mod transactions;

use std::sync::Arc;

use hivereplay_events::{Change, Event, EventId, Notification, TableName};

pub use activation::{Expectation, Snapshot};
use builder::Builder;
pub use holds::FIRST_COPY;
pub use scope::{Obstacle, Route, Scope, Warehouse, is_replication_parameter};
pub use state::{Hold, HoldKind, Position, State, TableState, Tracked, Txn};
pub use step::{Allocation, Batch, Commit, Origin, Rejection, Step, TableStep, Write};

pub struct Planner {
    scope: Scope,
    pub state: State,
    builder: Builder,
}

impl Planner {
    pub fn new(scope: Scope, state: State) -> Self {
        Self { scope, state, builder: Builder::default() }
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    pub fn cursor(&self) -> EventId {
        self.state.position.cursor
    }

    /// Plans the events that follow the cursor.
    pub fn plan(&mut self, events: &[Event]) -> Batch {
        self.batch(|planner| {
            for event in events {
                assert_eq!(event.id(), planner.cursor().next(), "events must come in order, without gaps");
                planner.state.position.cursor = event.id();
                planner.take(event);
            }
        })
    }

    fn batch(&mut self, decide: impl FnOnce(&mut Self)) -> Batch {
        let after = self.cursor();
        decide(self);
        Batch { after, steps: std::mem::take(&mut self.builder).finish(), ..Batch::default() }
    }

    fn take(&mut self, event: &Event) {
        let row = &event.notification;
        if row
            .cat_name
            .as_ref()
            .is_some_and(|name| !name.is_empty() && !name.eq_ignore_ascii_case(&self.scope.source.catalog))
        {
            return;
        }
        let unsupported = |what: &str| Obstacle::unsupported(format!("event {} {what}", row.event_id));
        match Change::decode(row) {
            Ok(Change::Open(txns)) => self.state.position.newest_txn = self.state.position.newest_txn.max(*txns.end()),
            Ok(Change::Allocate { table, ids }) => ids.into_iter().for_each(|(txn, id)| self.allocate(&table, txn, id)),
            Ok(Change::Commit(txn)) => {
                let origin = Origin { event: event.id(), committed_at: event.earliest_time() };
                self.commit(txn, Some(origin), event.writes.as_deref().unwrap_or_default());
            }
            Ok(Change::Abort(txn)) => self.abort(txn),
            Ok(Change::CreateDatabase(database) | Change::AlterDatabase(database)) => self.put_database(&database),
            Ok(Change::CreateTable(table)) => self.create_table(table),
            Ok(Change::AlterTable { before, after, truncate, write_id }) => {
                self.alter_table(&before, after, truncate, write_id);
            }
            Ok(Change::DropTable(table)) => self.lose_table(&table, unsupported("drops it")),
            Ok(Change::AddPartitions { table, partitions }) => self.add_partitions(&table, partitions),
            Ok(Change::AlterPartitions { table, partitions, truncate, write_id }) => {
                self.alter_partitions(&table, partitions, truncate, write_id);
            }
            Ok(Change::RenamePartition(table)) => self.obstruct(&table, unsupported("renames a partition")),
            Ok(Change::DropPartitions(table)) => self.obstruct(&table, unsupported("drops partitions")),
            Ok(Change::ColumnStatistics { table, statistics, accuracy, write_id }) => {
                self.note_columns(&table, statistics, accuracy, write_id);
            }
            Ok(Change::Compaction { table, rebalance: true }) => self.obstruct(&table, unsupported("rebalances it")),
            // Each side compacts for itself, and caches are not ours.
            Ok(Change::Compaction { .. } | Change::Reload) => {}
            Ok(Change::Other) => self.hold_subject(row, unsupported(&format!("is of type {}", row.event_type))),
            Err(error) => self
                .hold_subject(row, Obstacle { kind: HoldKind::Unsupported, reason: format!("cannot decode {error}") }),
        }
    }

    /// Holds what an event's row names. One that names no table may concern any, so every table there is held.
    fn hold_subject(&mut self, row: &Notification, obstacle: Obstacle) {
        let named = |name: &Option<String>| {
            name.as_deref().map(str::trim).filter(|name| !name.is_empty()).map(str::to_lowercase)
        };
        match (named(&row.db_name), named(&row.table_name)) {
            (Some(database), Some(table)) => {
                let table = TableName::new(&database, &table);
                if self.scope.selects(&table) {
                    self.hold(&table, obstacle, row.event_id);
                }
            }
            (Some(database), None) if row.event_type.ends_with("_FUNCTION") => self.note_functions(&database),
            (database, _) => {
                let concerned = |name: &str| database.as_ref().is_none_or(|database| database == name);
                let tables = self.state.tables.keys().filter(|table| concerned(&table.database));
                for table in tables.cloned().collect::<Vec<_>>() {
                    self.hold(&table, obstacle.clone(), row.event_id);
                }
                let databases = self.scope.databases.iter().map(|rule| rule.source().to_owned());
                for database in databases.filter(|name| concerned(name)).collect::<Vec<_>>() {
                    self.hold_database(&database, WHOLE_DATABASE, obstacle.clone());
                }
            }
        }
    }

    /// The route of a table whose events are being replayed now.
    fn live_route(&self, table: &TableName) -> Option<Arc<Route>> {
        self.state.tables.get(table).filter(|state| state.hold.is_none())?.route.clone()
    }
}

/// What stands in the place of a table's name in a hold on a database's functions, or on the database itself.
const FUNCTIONS: &str = "(functions)";
const WHOLE_DATABASE: &str = "(database)";

/// Whether a held name is a table's, and not one of the two above.
pub fn is_table(name: &TableName) -> bool {
    ![FUNCTIONS, WHOLE_DATABASE].contains(&name.table.as_str())
}
