//! Transactions and write ids.

use std::collections::{BTreeMap, BTreeSet};

use hivereplay_events::thrift::{Struct, Value};
use hivereplay_events::{TableName, TxnId, WriteId};
use serde_json::json;

use super::{Answer, State, Thrown, answer, table_at};
use crate::metastore::Visibility;

#[derive(Default)]
pub struct Txns {
    states: Visibility<TxnId>,
    /// A policy's name and a source's transaction, to ours.
    replayed: BTreeMap<(String, TxnId), TxnId>,
    tables: BTreeMap<TableName, WriteIds>,
    write_log: BTreeMap<TxnId, Vec<Struct>>,
    /// The tables that each open transaction has updated.
    updates: BTreeMap<TxnId, BTreeSet<TableName>>,
    /// For each table, the newest transaction when an update of it last committed.
    updated: BTreeMap<TableName, TxnId>,
    pub completed: BTreeSet<TableName>,
}

#[derive(Default)]
struct WriteIds {
    highest: WriteId,
    writers: BTreeMap<WriteId, TxnId>,
}

/// The ids, and the Java `BitSet` that marks the aborted ones.
fn with_aborted_bits(ids: &[(i64, bool)]) -> (Value, Value) {
    let bits = ids.chunks(8).map(|ids| ids.iter().rev().fold(0, |byte, (_, aborted)| byte << 1 | u8::from(*aborted)));
    (Value::longs(ids.iter().map(|(id, _)| *id)), Value::Bytes(bits.collect()))
}

fn txn_at(fields: &Struct, id: i16) -> TxnId {
    TxnId(fields.integer(id).unwrap_or_default())
}

impl Txns {
    /// The open transaction that a commit or abort means. `type_field` is where it says whether it is a replayed one.
    pub fn resolve(&self, request: &Struct, type_field: i16) -> Option<TxnId> {
        match request.text(2).filter(|_| request.integer(type_field) == Some(1)) {
            Some(policy) => self.replayed.get(&(policy.to_owned(), txn_at(request, 1))).copied(),
            None => self.states.open.get(&txn_at(request, 1)).copied(),
        }
    }

    fn end(&mut self, txn: TxnId, aborted: bool) {
        self.states.open.remove(&txn);
        self.states.aborted.extend(aborted.then_some(txn));
        self.replayed.retain(|_, ours| *ours != txn);
    }

    pub fn forget_aborted(&mut self) {
        self.states.aborted.clear();
    }

    pub fn highest(&self, table: &TableName) -> WriteId {
        self.tables.get(table).map_or(WriteId(0), |ids| ids.highest)
    }

    /// With no new name, forgets the table's write ids.
    pub fn rename(&mut self, old: &TableName, new: Option<&TableName>) {
        let ids = self.tables.remove(old);
        self.tables.extend(new.cloned().zip(ids));
    }

    pub fn list(&self) -> Struct {
        let Visibility { highest, open, aborted } = &self.states;
        let (ids, bits) =
            with_aborted_bits(&open.union(aborted).map(|txn| (txn.0, aborted.contains(txn))).collect::<Vec<_>>());
        Struct::new().with(1, *highest).with(2, ids).with(4, bits)
    }

    pub fn valid_write_ids(&self, request: &Struct) -> Struct {
        let given = request.text(2).map(|text| {
            let mut lists =
                text.split(':').map(|list| list.split(',').filter_map(|id| id.parse().ok().map(TxnId)).collect());
            let mut next = || -> BTreeSet<TxnId> { lists.next().unwrap_or_default() };
            let (highest, _lowest_open) = (next().pop_first().unwrap_or_default(), next());
            Visibility { highest, open: next(), aborted: next() }
        });
        let txns = given.as_ref().unwrap_or(&self.states);
        let of_table = |name: &str| {
            let (database, table) = name.split_once('.').unwrap_or_default();
            let table = TableName::new(database, table);
            let writers = self.tables.get(&table).into_iter().flat_map(|ids| &ids.writers);
            let mut highest = writers
                .clone()
                .filter(|(_, txn)| **txn <= txns.highest)
                .map(|(id, _)| *id)
                .max()
                .unwrap_or(self.highest(&table));
            let (valid, mut invalid): (Vec<_>, Vec<_>) =
                writers.filter(|(id, _)| **id <= highest).partition(|(_, txn)| txns.is_committed(**txn));
            if let Some((lowest, _)) = invalid.first().filter(|_| valid.is_empty()) {
                highest = **lowest;
                invalid.truncate(1);
            }
            let (ids, bits) = with_aborted_bits(
                &invalid.iter().map(|(id, txn)| (id.0, txns.aborted.contains(txn))).collect::<Vec<_>>(),
            );
            Struct::new().with(1, name).with(2, highest).with(3, ids).with(5, bits)
        };
        Struct::new().with(1, Value::structs(request.texts(1).map(of_table)))
    }

    pub fn seed(&mut self, request: &Struct) -> Answer {
        let highest =
            request.text(1).and_then(|list| list.split(':').nth(1)?.parse().ok()).map(WriteId).unwrap_or_default();
        self.tables.entry(table_at(request, 4)).or_insert(WriteIds { highest, writers: BTreeMap::new() });
        Ok(None)
    }

    pub fn replayed(&self, policy: &str) -> Struct {
        let mapped = self.replayed.iter().filter(|((name, _), _)| name == policy);
        Struct::new().with(1, Value::text_map(mapped.map(|((_, theirs), ours)| (theirs.to_string(), ours.to_string()))))
    }

    pub fn note_update(&mut self, request: &Struct) -> Answer {
        self.updates.entry(txn_at(request, 1)).or_default().insert(table_at(request, 3));
        Ok(None)
    }

    pub fn log_write(&mut self, request: &Struct) -> Answer {
        let (table, files) = (table_at(request, 3), request.child(5).into_iter().flat_map(|info| info.texts(2)));
        let info =
            Struct::new().with(1, request.integer(2).unwrap_or_default()).with(2, table.database).with(3, table.table);
        let files: Vec<String> = files.map(|file| format!("{file}###")).collect();
        self.write_log.entry(txn_at(request, 1)).or_default().push(info.with(4, files.join("]")));
        answer(Struct::new())
    }

    pub fn writes(&self, request: &Struct) -> Value {
        Value::structs(self.write_log.get(&txn_at(request, 1)).cloned().unwrap_or_default())
    }
}

impl State {
    pub(super) fn open(&mut self, request: &Struct) -> Answer {
        let txns = &mut self.txns;
        let keys: Vec<_> =
            request.integers(6).map(|theirs| (request.text(5).unwrap_or_default().to_owned(), TxnId(theirs))).collect();
        let mut ours: Vec<TxnId> = keys.iter().filter_map(|key| txns.replayed.get(key).copied()).collect();
        if ours.is_empty() {
            ours = (1..=request.integer(1).unwrap_or(1)).map(|offset| TxnId(txns.states.highest.0 + offset)).collect();
            txns.states.highest = ours.last().copied().unwrap_or(txns.states.highest);
            txns.states.open.extend(&ours);
            txns.replayed.extend(keys.into_iter().zip(ours.clone()));
            self.events.add("OPEN_TXN", None, None, json!({ "fromTxnId": ours.first(), "toTxnId": ours.last() }));
        }
        answer(Struct::new().with(1, Value::longs(ours.iter().map(|txn| txn.0))))
    }

    pub(super) fn allocate(&mut self, request: &Struct) -> Answer {
        let reply = |pairs: &[(TxnId, WriteId)]| {
            answer(
                Struct::new()
                    .with(1, Value::structs(pairs.iter().map(|(txn, id)| Struct::new().with(1, *txn).with(2, *id)))),
            )
        };
        let mapped = |pair: &Struct| self.txns.replayed.get(&(request.text(4)?.to_owned(), txn_at(pair, 1))).copied();
        let own = request.integers(3).map(|txn| Some(TxnId(txn)));
        let Some(txns) = request.children(5).map(mapped).chain(own).collect::<Option<BTreeSet<TxnId>>>() else {
            return reply(&[]);
        };
        let name = table_at(request, 1);
        let table = self.txns.tables.entry(name.clone()).or_default();
        if request.flag(6) {
            table.writers.retain(|_, txn| !txns.contains(txn));
        }
        let held: Vec<_> =
            table.writers.iter().filter(|(_, txn)| txns.contains(txn)).map(|(id, txn)| (*txn, *id)).collect();
        if held.len() == txns.len() {
            return reply(&held);
        }
        let first = request.children(5).next().and_then(|pair| pair.integer(2)).map_or(table.highest.next(), WriteId);
        if first != table.highest.next() {
            table.writers.clear();
        }
        let pairs: Vec<(TxnId, WriteId)> = txns.into_iter().zip((first.0..).map(WriteId)).collect();
        table.writers.extend(pairs.iter().map(|(txn, id)| (*id, *txn)));
        table.highest = WriteId(first.0 + pairs.len() as i64 - 1);
        let (txns, ids): (Vec<TxnId>, Vec<WriteId>) = pairs.iter().copied().unzip();
        let body = json!({ "dbName": name.database, "tableName": name.table, "txnIdList": txns, "writeIdList": ids });
        self.events.add_for("ALLOC_WRITE_ID_EVENT", &name, body);
        reply(&pairs)
    }

    pub(super) fn commit(&mut self, request: &Struct) -> Answer {
        let txns = &mut self.txns;
        let Some(txn) = txns.resolve(request, 7) else { return Ok(None) };
        let updated = txns.updates.remove(&txn).unwrap_or_default();
        if let Some(table) = updated.iter().find(|table| txns.updated.get(table).is_some_and(|newest| *newest >= txn)) {
            txns.end(txn, true);
            return Err(Thrown(Some(2), format!("aborted for a write conflict on {table}")));
        }
        txns.updated.extend(updated.into_iter().map(|table| (table, txns.states.highest)));
        txns.completed.extend(request.children(3).map(|info| table_at(info, 2)));
        txns.end(txn, false);
        self.events.add("COMMIT_TXN", None, None, json!({ "txnid": txn }));
        Ok(None)
    }

    pub(super) fn abort(&mut self, request: &Struct) -> Answer {
        if let Some(txn) = self.txns.resolve(request, 3) {
            self.txns.end(txn, true);
            self.events.add("ABORT_TXN", None, None, json!({ "txnid": txn }));
        }
        Ok(None)
    }
}
