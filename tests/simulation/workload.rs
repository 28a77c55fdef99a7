//! Overlapping transactions on the source, and the rows that they should leave.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hivereplay::acid::{AcidFolder, FolderKind};
use hivereplay::clock::Clock;
use hivereplay::embedded::reader::Reader;
use hivereplay::embedded::writer::{PARTITION_KEY, Statement, Writer};
use hivereplay::storage::{single_chunk, walk};
use hivereplay_events::{TableName, TxnId, WriteId};

use crate::judge::{Judge, at_once};

pub const DATABASES: [&str; 2] = ["north", "south"];
const PARTITIONED: &str = "parts";

pub fn tables() -> [TableName; 3] {
    [TableName::new("north", "plain"), TableName::new("north", PARTITIONED), TableName::new("south", "plain")]
}

/// A table, and the value of a partition.
type Place = (TableName, Option<String>);

fn partition_name(place: &Place) -> String {
    place.1.as_ref().map(|value| format!("{PARTITION_KEY}={value}")).unwrap_or_default()
}

struct Open {
    txn: TxnId,
    logs_files: bool,
    statements: Vec<Statement>,
}

pub struct Workload {
    rng: fastrand::Rng,
    source: Writer,
    clock: Arc<dyn Clock>,
    judge: Arc<Judge>,
    /// Whether to do only what never holds a table.
    calm: bool,
    /// An overwrite can leave it unclear what an earlier, unlogged write wrote, so a calm seed has one or the other.
    overwrites: bool,
    open: Vec<Open>,
    rows: BTreeMap<Place, BTreeSet<String>>,
    /// The newest overwrite of each place. Hive's locks keep a lower write id from writing there after it.
    overwritten: BTreeMap<Place, WriteId>,
    next_row: usize,
}

impl Workload {
    pub fn new(seed: u64, source: Writer, clock: Arc<dyn Clock>, judge: Arc<Judge>, calm: bool) -> Self {
        let (open, rows, overwritten) = Default::default();
        Self {
            rng: fastrand::Rng::with_seed(seed),
            source,
            clock,
            judge,
            calm,
            overwrites: !calm || !seed.is_multiple_of(3),
            open,
            rows,
            overwritten,
            next_row: 0,
        }
    }

    pub async fn act(&mut self) {
        match self.rng.u8(0..100) {
            _ if self.open.is_empty() => self.begin().await,
            0..15 if self.open.len() < 4 => self.begin().await,
            0..40 => self.write(None).await,
            40..85 => self.end().await,
            85..92 => self.source.commit(self.source.begin().await.unwrap()).await.unwrap(),
            _ if !self.calm => compact(&self.source, &self.rng.choice(tables()).unwrap()).await,
            _ => {}
        }
    }

    pub async fn finish(&mut self) {
        while !self.open.is_empty() {
            self.end().await;
        }
    }

    async fn begin(&mut self) {
        let (txn, logs_files) =
            (self.source.begin().await.unwrap(), self.rng.u8(0..4) > 0 || (self.calm && self.overwrites));
        self.open.push(Open { txn, logs_files, statements: Vec::new() });
        self.write(Some(self.open.len() - 1)).await;
    }

    async fn write(&mut self, index: Option<usize>) {
        let index = index.unwrap_or_else(|| self.rng.usize(0..self.open.len()));
        let (txn, table) = (self.open[index].txn, self.rng.choice(tables()).unwrap());
        let place: Place =
            (table.clone(), (table.table == PARTITIONED).then(|| self.rng.choice(["a", "b"]).unwrap().into()));
        let is_new_to_txn = self.open[index].statements.iter().all(|statement| statement.table != table);
        let id = self.prepare(txn, &table, is_new_to_txn).await;

        let here = |statement: &&Statement| (&statement.table, &statement.partition) == (&place.0, &place.1);
        let beside: Vec<_> = self.open.iter().flat_map(|open| &open.statements).filter(here).collect();
        if beside.iter().any(|statement| statement.kind == FolderKind::Base) || self.overwritten.get(&place) > Some(&id)
        {
            return;
        }
        let existing = self.rows.get(&place).and_then(|rows| rows.first().cloned());
        let may_overwrite = self.overwrites
            && beside.is_empty()
            && is_new_to_txn
            && id == self.source.metastore.highest_write_id(&table).await.unwrap();
        let (kind, rows) = match (self.rng.u8(0..10), existing) {
            (0, Some(_)) if may_overwrite => (FolderKind::Base, Vec::new()),
            (1, _) if may_overwrite => (FolderKind::Base, self.new_rows()),
            (2 | 3, Some(row)) => (FolderKind::DeleteDelta, vec![row]),
            _ => (FolderKind::Delta, self.new_rows()),
        };
        let open = &mut self.open[index];
        // Hive truncates in a transaction of its own.
        if rows.is_empty() && !open.statements.is_empty() {
            return;
        }
        let statement =
            Statement { table, partition: place.1.clone(), kind, number: open.statements.len() as u32, rows };
        if kind == FolderKind::DeleteDelta {
            self.source.declare_update(txn, &place.0, &partition_name(&place)).await.unwrap();
        }
        if kind == FolderKind::Base {
            self.overwritten.insert(place.clone(), id);
        }
        let truncates = statement.rows.is_empty();
        match truncates {
            true => self.source.truncate(txn, &place.0, &partition_name(&place)).await.unwrap(),
            false => self.source.write(txn, &statement, open.logs_files).await.unwrap(),
        }
        open.statements.push(statement);
        if truncates {
            self.end_at(index).await;
        }
    }

    /// Creates the table if need be, before or after the allocation, and now and then allocates twice.
    async fn prepare(&mut self, txn: TxnId, table: &TableName, is_new_to_txn: bool) -> WriteId {
        let metastore = &self.source.metastore;
        if metastore.database(&table.database).await.unwrap().is_none() {
            self.source.create_database(&table.database).await.unwrap();
        }
        if metastore.table(table).await.unwrap().is_none() {
            if self.rng.bool() {
                self.source.allocate(txn, table, false).await.unwrap();
            }
            self.source.create_table(table, table.table == PARTITIONED).await.unwrap();
        }
        let id = self.source.allocate(txn, table, false).await.unwrap();
        if is_new_to_txn && self.rng.u8(0..12) == 0 {
            self.source.allocate(txn, table, true).await.unwrap()
        } else {
            id
        }
    }

    fn new_rows(&mut self) -> Vec<String> {
        let first = self.next_row;
        self.next_row += self.rng.usize(1..4);
        (first..self.next_row).map(|number| format!("row-{number:03}.")).collect()
    }

    async fn end(&mut self) {
        let index = self.rng.usize(0..self.open.len());
        self.end_at(index).await;
    }

    async fn end_at(&mut self, index: usize) {
        let Open { txn, statements, .. } = self.open.remove(index);
        if self.rng.u8(0..7) == 0 {
            return self.source.abort(txn).await.unwrap();
        }
        // A write conflict aborts it, without an event.
        if self.source.commit(txn).await.is_err() {
            return;
        }
        for Statement { table, partition, kind, rows, .. } in statements.clone() {
            let present = self.rows.entry((table, partition)).or_default();
            match kind {
                FolderKind::Base => *present = rows.into_iter().collect(),
                FolderKind::Delta => present.extend(rows),
                FolderKind::DeleteDelta => present.retain(|row| !rows.contains(row)),
            }
        }
        let of_table = |table: TableName| {
            let rows: BTreeSet<_> =
                self.rows.iter().filter(|(place, _)| place.0 == table).flat_map(|(_, rows)| rows).collect();
            (table, rows.into_iter().cloned().collect())
        };
        let written = statements.into_iter().flat_map(|statement| statement.rows);
        self.judge.note_commit(self.clock.now().millis, tables().map(of_table).into(), written);
    }
}

/// A major compaction of every partition, and the cleaner straight after it. Either side may do this at any time.
pub async fn compact(side: &Writer, table: &TableName) {
    let metastore = &side.metastore;
    let mut write_ids = metastore.write_ids_of(table).await.unwrap();
    write_ids.highest = write_ids.open.first().map_or(write_ids.highest, |lowest| lowest.previous());
    write_ids.open.clear();
    let (Some(found), highest) = (metastore.table(table).await.unwrap(), write_ids.highest) else { return };
    let reader = Reader { storage: &*side.storage, write_ids, txns: metastore.transactions().await.unwrap() };
    let partitions = match found.partition_keys().count() {
        0 => vec![String::new()],
        _ => metastore.partition_names(table).await.unwrap(),
    };
    for folder in partitions.iter().map(|partition| side.folder(table).join(partition)) {
        let entries = walk::entries(&*side.storage, &folder).await.unwrap();
        let old: Vec<_> = entries
            .iter()
            .filter_map(|entry| AcidFolder::parse(&entry.name))
            .filter(|old| old.last <= highest)
            .collect();
        if old.len() < 2 {
            continue;
        }
        let (rows, txn) = (at_once(reader.rows(&folder)).unwrap(), side.begin().await.unwrap());
        let base = AcidFolder { visible_with: Some(txn), ..AcidFolder::base(highest) };
        let content: String = rows.iter().map(|row| format!("{row}\n")).collect();
        side.storage.write(&folder.join(&format!("{base}/000000_0")), single_chunk(content)).await.unwrap();
        side.commit(txn).await.unwrap();
        for old in old {
            side.storage.remove(&folder.join(&old.to_string())).await.unwrap();
        }
    }
}
