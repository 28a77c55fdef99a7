//! Rounds of snapshots, which give held tables their first copy or mend them.
//!
//! A round copies most files while replay goes on. It then notes the source's newest event, lets replay reach exactly
//! that event, and there takes the snapshots and makes them readable. So they join the source's order of commits.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, stream};
use hivereplay_events::objects::{Database, Table};
use hivereplay_events::{EventId, TableName, WriteId};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{Halt, Runner};
use crate::error::{ErrorKind, Result};
use crate::health::Reporter;
use crate::metastore::Visibility;
use crate::plan::{Obstacle, Snapshot};
use crate::reconcile::{Setback, View};

/// Replay stands still while a round's snapshots are taken, so rounds are kept small.
const TABLES_PER_ROUND: usize = 200;
const CONCURRENT_TABLES: usize = 8;
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

type Copied = Vec<(TableName, Result<(), Setback>)>;

pub struct Resync {
    round: Round,
    /// The round's tables.
    tables: BTreeSet<TableName>,
    /// For each table that has been tried: when to try again, and the pause that led there.
    retries: BTreeMap<TableName, (Instant, Duration)>,
    reporter: Reporter,
}

enum Round {
    Idle,
    Copying(AbortOnDropHandle<Copied>),
    Copied(Copied),
    Waiting { barrier: EventId, before: BTreeMap<TableName, Visibility<WriteId>> },
}

impl Resync {
    pub fn new(reporter: Reporter) -> Self {
        Self { round: Round::Idle, tables: BTreeSet::new(), retries: BTreeMap::new(), reporter }
    }

    /// The event beyond which replay must not go yet.
    pub fn barrier(&self) -> Option<EventId> {
        if let Round::Waiting { barrier, .. } = self.round { Some(barrier) } else { None }
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.round, Round::Idle)
    }

    pub async fn until_copied(&mut self) {
        let Round::Copying(task) = &mut self.round else { return std::future::pending().await };
        self.round = Round::Copied(crate::joined(task.await));
    }
}

impl Runner {
    /// Takes the round as far as it can go now. Returns when it next has something to do, events and copies aside.
    pub(super) async fn resync(&mut self) -> Result<Instant, Halt> {
        if matches!(&self.resync.round, Round::Copying(task) if task.is_finished()) {
            self.resync.until_copied().await;
        }
        let outcome = match std::mem::replace(&mut self.resync.round, Round::Idle) {
            Round::Idle => match self.next_tables() {
                Ok(tables) => self.begin_round(tables).await?,
                Err(later) => return Ok(later),
            },
            Round::Copied(copied) => self.set_barrier(copied).await,
            Round::Waiting { barrier, before } if barrier <= self.planner.cursor() => self.end_round(before).await?,
            waiting => {
                self.resync.round = waiting;
                return Ok(Instant::now() + LONGEST_RETRY);
            }
        };
        self.resync.round = outcome.unwrap_or_else(|error| {
            self.resync.reporter.report(&error);
            Round::Idle
        });
        if self.resync.is_idle() {
            self.schedule_retries();
        }
        self.publish(None);
        Ok(Instant::now())
    }

    /// The tables that are due, with their partners; or when the first will be.
    fn next_tables(&mut self) -> Result<BTreeSet<TableName>, Instant> {
        let holds: BTreeMap<_, _> = self.planner.state.holds().collect();
        self.resync.retries.retain(|table, _| holds.contains_key(table));
        let can_heal = |table: &TableName| holds.get(table).is_none_or(|hold| hold.heals());
        let now = Instant::now();
        let healable = holds.iter().filter(|(_, hold)| hold.heals() && hold.partners.iter().all(can_heal));
        let times: Vec<_> =
            healable.map(|(table, _)| (self.resync.retries.get(*table).map_or(now, |retry| retry.0), *table)).collect();
        if times.is_empty() {
            self.resync.reporter.clear();
        }
        let mut unvisited: Vec<_> =
            times.iter().filter(|(due, _)| *due <= now).map(|(_, table)| *table).take(TABLES_PER_ROUND).collect();
        let mut tables = BTreeSet::new();
        while let Some(table) = unvisited.pop() {
            if let Some(hold) = holds.get(table).filter(|hold| hold.heals() && tables.insert(table.clone())) {
                unvisited.extend(&hold.partners);
            }
        }
        if tables.is_empty() {
            Err(times.iter().map(|(due, _)| *due).min().unwrap_or(now + LONGEST_RETRY))
        } else {
            Ok(tables)
        }
    }

    fn schedule_retries(&mut self) {
        for table in std::mem::take(&mut self.resync.tables) {
            let pause = self.resync.retries.get(&table).map_or(FIRST_RETRY, |retry| (retry.1 * 2).min(LONGEST_RETRY));
            self.resync.retries.insert(table, (Instant::now() + pause, pause));
        }
    }

    async fn begin_round(&mut self, tables: BTreeSet<TableName>) -> Result<Result<Round>, Halt> {
        self.resync.tables = tables.clone();
        let (databases, found) = match self.inspect(&tables).await {
            Ok(inspected) => inspected,
            Err(error) => return Ok(Err(error)),
        };
        self.resync.reporter.clear();
        let batch = self.planner.admit(&databases, &found);
        self.execute(batch).await?;

        let expectations: Vec<_> = found.iter().filter_map(|table| self.planner.expectation(&table.name())).collect();
        let reconciler = self.reconciler.clone();
        let copy = stream::iter(expectations).map(move |expectation| {
            let reconciler = reconciler.clone();
            async move { (expectation.route.source.clone(), reconciler.copy_ahead(&expectation).await) }
        });
        let task = tokio::spawn(copy.buffer_unordered(CONCURRENT_TABLES).collect().in_current_span());
        Ok(Ok(Round::Copying(AbortOnDropHandle::new(task))))
    }

    /// The databases and tables as the source has them now. Holds for good what cannot be replicated.
    async fn inspect(&mut self, tables: &BTreeSet<TableName>) -> Result<(Vec<Database>, Vec<Table>)> {
        let mut databases = Vec::new();
        for name in tables.iter().map(|table| &table.database).collect::<BTreeSet<_>>() {
            databases.extend(self.source.metastore.database(name).await?);
        }
        let reconciler = &self.reconciler;
        let inspections =
            stream::iter(tables.clone()).map(|name| async move { (reconciler.inspect(&name).await, name) });
        let mut found = Vec::new();
        for (inspection, name) in inspections.buffered(CONCURRENT_TABLES).collect::<Vec<_>>().await {
            match inspection {
                Ok(Some((table, false))) => found.push(table),
                Ok(Some((_, true))) => self.hold_from_now(&name, Obstacle::unsupported("it has constraints")),
                Ok(None) => {}
                Err(error) => self.set_back(&name, error.into()),
            }
        }
        Ok((databases, found))
    }

    async fn set_barrier(&mut self, copied: Copied) -> Result<Round> {
        let mut tables = Vec::new();
        for (table, outcome) in copied {
            match outcome {
                Ok(()) => tables.push(table),
                Err(setback) => self.set_back(&table, setback),
            }
        }
        let before = self.source.metastore.write_ids(tables).await?;
        Ok(Round::Waiting { before, barrier: self.source.metastore.newest_event_id().await? })
    }

    async fn end_round(&mut self, before: BTreeMap<TableName, Visibility<WriteId>>) -> Result<Result<Round>, Halt> {
        let (snapshots, gone) = match self.take_snapshots(before).await {
            Ok(taken) => taken,
            Err(error) => return Ok(Err(error)),
        };
        let batch = self.planner.activate(snapshots, &gone);
        self.execute(batch).await?;
        Ok(Ok(Round::Idle))
    }

    /// Also returns the round's tables that the source no longer has.
    async fn take_snapshots(
        &mut self,
        before: BTreeMap<TableName, Visibility<WriteId>>,
    ) -> Result<(Vec<Snapshot>, Vec<TableName>)> {
        let source = self.source.metastore.clone();
        let mut gone = Vec::new();
        for table in self.resync.tables.iter().filter(|table| !before.contains_key(table)) {
            gone.extend(source.table(table).await?.is_none().then(|| table.clone()));
        }
        let after = source.write_ids(before.keys().cloned().collect()).await?;
        let txns = source.transactions().await?;
        let jobs = before.iter().filter_map(|(table, before)| {
            Some((self.planner.expectation(table)?, self.planner.write_ids_at_cursor(table, before, &after[table])))
        });
        let (jobs, reconciler, txns) = (jobs.collect::<Vec<_>>(), &self.reconciler, &txns);
        let taken = stream::iter(jobs).map(|(expectation, write_ids)| async move {
            let snapshot =
                async { reconciler.snapshot(&expectation, View { write_ids: write_ids?, txns: txns.clone() }).await };
            (expectation.route.source.clone(), snapshot.await)
        });
        let taken: Vec<_> = taken.buffered(CONCURRENT_TABLES).collect().await;

        let cursor = self.planner.cursor();
        self.applier.lookahead.read_to_present(cursor).await?;
        let mut snapshots = Vec::new();
        for (table, snapshot) in taken {
            match self.applier.lookahead.check(&table, cursor).map_err(Setback::from).and(snapshot) {
                Ok(snapshot) => snapshots.push(snapshot),
                Err(setback) => self.set_back(&table, setback),
            }
        }
        Ok((snapshots, gone))
    }

    fn set_back(&mut self, table: &TableName, setback: Setback) {
        if let Setback::Service(error) = &setback
            && error.kind == ErrorKind::Unreachable
        {
            self.resync.reporter.report(error);
        }
        self.hold_from_now(table, Obstacle::failed(setback));
    }

    /// Only for a table that is still held: events may have ended its hold, or the table, since the round began.
    fn hold_from_now(&mut self, table: &TableName, obstacle: Obstacle) {
        if self.planner.state.tables.get(table).is_some_and(|state| state.hold.is_some()) {
            self.planner.hold(table, obstacle, self.planner.cursor().next());
        }
    }
}
