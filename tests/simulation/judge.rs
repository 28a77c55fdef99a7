//! Reads the target after each change, and compares it with a plain list of the states that the source has had.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use hivereplay::embedded::reader;
use hivereplay::embedded::writer::Writer;
use hivereplay::pipeline::Observer;
use hivereplay::status::PolicyStatus;
use hivereplay_events::{TableName, WriteId};

use crate::memory::Files;
use crate::workload::tables;

/// Each table's rows, sorted.
pub type Rows = BTreeMap<TableName, Vec<String>>;

pub struct Judge {
    target: Writer,
    target_files: Arc<Files>,
    /// Whether nothing in this seed gives a reason to hold a table.
    calm: bool,
    pub record: Mutex<Record>,
}

#[derive(Default)]
pub struct Record {
    /// The source's rows after each commit, with the commit's time. The first entry is the empty warehouse.
    history: Vec<(i64, Rows)>,
    committed_rows: BTreeSet<String>,
    /// The earliest state that the target can be in, given what it has shown.
    reached: usize,
    highest: BTreeMap<TableName, WriteId>,
    pub daemon: Option<Arc<Observer>>,
    pub violation: Option<String>,
    pub readings: usize,
    pub readings_with_holds: usize,
}

/// In-memory parts never wait, so nothing can change while they are read.
pub fn at_once<T>(work: impl Future<Output = T>) -> T {
    tokio::task::unconstrained(work).now_or_never().unwrap()
}

impl Judge {
    pub fn new(target: Writer, target_files: Arc<Files>, calm: bool) -> Self {
        let empty = tables().map(|table| (table, Vec::new())).into();
        Self {
            target,
            target_files,
            calm,
            record: Mutex::new(Record { history: vec![(0, empty)], ..Record::default() }),
        }
    }

    pub fn note_commit(&self, millis: i64, rows: Rows, written: impl Iterator<Item = String>) {
        let mut record = self.record.lock().unwrap();
        record.history.push((millis, rows));
        record.committed_rows.extend(written);
    }

    pub fn commits(&self) -> usize {
        self.record.lock().unwrap().history.len() - 1
    }

    pub fn inspect(&self, after: &str) {
        let mut record = self.record.lock().unwrap();
        if let (None, Some(daemon)) = (&record.violation, &record.daemon) {
            let status = daemon.policies[0].status();
            record.violation =
                self.check(&mut record, &status).err().map(|violation| format!("after {after}: {violation}"));
        }
    }

    fn check(&self, record: &mut Record, status: &PolicyStatus) -> Result<(), String> {
        let is_held = |table: &TableName| status.held_tables.iter().any(|held| held.table == table.to_string());
        record.readings += 1;
        record.readings_with_holds += usize::from(!status.held_tables.is_empty());
        if let Some(held) = status.held_tables.first().filter(|_| self.calm) {
            return Err(format!("{} is held without cause: {}", held.table, held.reason));
        }
        self.check_files(record)?;

        let mut seen = Rows::new();
        for table in tables() {
            let highest = at_once(self.target.metastore.highest_write_id(&table)).unwrap();
            if record.highest.insert(table.clone(), highest) > Some(highest) {
                return Err(format!("the write id of {table} wound back to {highest}"));
            }
            let reading = at_once(reader::read(&self.target.metastore, &*self.target.storage, &table)).unwrap();
            if reading.count != reading.rows.len() {
                return Err(format!("count(*) of {table} is {}, with {} rows", reading.count, reading.rows.len()));
            }
            if reading.rows.windows(2).any(|pair| pair[0] == pair[1])
                || !reading.rows.iter().all(|row| record.committed_rows.contains(row))
            {
                return Err(format!("{table} shows a state that the source never had: {:?}", reading.rows));
            }
            seen.extend((!is_held(&table)).then_some((table, reading.rows)));
        }

        let fits = |index: &usize| seen.iter().all(|(table, rows)| record.history[*index].1[table] == *rows);
        let fitting: Vec<usize> = (record.reached..record.history.len()).filter(fits).collect();
        let (Some(earliest), Some(latest)) = (fitting.first(), fitting.last()) else {
            let shown = |rows: &Rows| {
                rows.iter().map(|(table, rows)| format!(" {table}: {}", rows.concat())).collect::<String>()
            };
            let possible: String =
                record.history[record.reached..].iter().map(|(_, rows)| format!("\n{}", shown(rows))).collect();
            return Err(format!(
                "the target shows a state that the source never had, or an old one:\n{}\nand not one of:{possible}",
                shown(&seen)
            ));
        };
        let through = status.replicated_through.map_or(0, |instant| instant.timestamp_millis());
        let promised = record.history.iter().rposition(|(millis, _)| *millis < through).unwrap_or(0);
        if promised > *latest {
            return Err(format!("the RPO claims commit {promised}, but the target is at {latest}"));
        }
        record.reached = *earliest;
        self.check_held_tables(record, promised, is_held)
    }

    /// A held table may be between two states, but must have what the RPO promises and nothing since has removed.
    fn check_held_tables(
        &self,
        record: &Record,
        promised: usize,
        is_held: impl Fn(&TableName) -> bool,
    ) -> Result<(), String> {
        for table in tables().into_iter().filter(is_held) {
            let rows = at_once(reader::read(&self.target.metastore, &*self.target.storage, &table)).unwrap().rows;
            let lasts = |row: &&String| record.history[promised..].iter().all(|(_, state)| state[&table].contains(row));
            if let Some(row) = record.history[promised].1[&table].iter().filter(lasts).find(|row| !rows.contains(row)) {
                return Err(format!("the RPO claims commit {promised}, but held {table} lacks {row}"));
            }
        }
        Ok(())
    }

    fn check_files(&self, record: &Record) -> Result<(), String> {
        for content in self.target_files.contents() {
            let whole_lines =
                str::from_utf8(&content).unwrap().split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
            if let Some(row) = whole_lines.into_iter().find(|row| !record.committed_rows.contains(*row)) {
                return Err(format!("a file on the target holds {row}, which the source has not committed"));
            }
        }
        Ok(())
    }

    /// Once the faults have ended and the daemon says that it has caught up.
    pub fn check_convergence(&self, source: &Writer) -> Result<(), String> {
        self.inspect("catching up");
        let record = self.record.lock().unwrap();
        record.violation.clone().map_or(Ok(()), Err)?;
        for (table, rows) in &record.history.last().unwrap().1 {
            let [theirs, ours] = [source, &self.target].map(|side| {
                let reading = at_once(reader::read(&side.metastore, &*side.storage, table)).unwrap();
                let exists = at_once(side.metastore.table(table)).unwrap().is_some();
                (reading.rows, exists.then(|| at_once(side.metastore.highest_write_id(table)).unwrap()))
            });
            assert_eq!(theirs.0, *rows, "the model and the source disagree on {table}");
            if ours != theirs {
                return Err(format!("{table} ended as {ours:?}, not {theirs:?}"));
            }
        }
        let open = at_once(self.target.metastore.transactions()).unwrap().open;
        if open.is_empty() { Ok(()) } else { Err(format!("transactions {open:?} stay open on the target")) }
    }
}
