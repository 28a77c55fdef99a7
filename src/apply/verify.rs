//! Compares a batch with the target before any of it is run. No I/O.
//!
//! The target does not refuse a wrong call. It winds a table's write ids back, or commits nothing and reports success.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use hivereplay_events::{TableName, WriteId};

use crate::metastore::Visibility;
use crate::plan::{Allocation, Batch, Commit, Rejection, Route, Step, TableStep};

/// By the tables' names on the target.
pub type WriteIds = BTreeMap<TableName, Visibility<WriteId>>;

/// The target's tables whose write ids the steps depend on.
pub fn tables_to_ask_about(steps: &VecDeque<Step>) -> Vec<TableName> {
    let mut tables = BTreeSet::new();
    for step in steps {
        match step {
            Step::Commit(commit) => tables.extend(commit.writes.iter().map(|write| &write.route.target)),
            Step::Table(route, TableStep::Allocate(_) | TableStep::Seed(_)) => _ = tables.insert(&route.target),
            _ => {}
        }
    }
    tables.into_iter().cloned().collect()
}

/// Whether the journal must show all earlier steps as done before this one starts, because repeating them after it
/// would do harm. What is in doubt after a crash is then a run of commits and aborts, followed by steps that can be repeated.
pub fn needs_confirmation(step: &Step) -> bool {
    match step {
        Step::Commit(_) | Step::Abort(_) | Step::Table(_, TableStep::Create(_)) => true,
        Step::Table(_, TableStep::Allocate(allocation)) => allocation.reallocate,
        _ => false,
    }
}

pub fn ends_txn(step: &Step) -> bool {
    matches!(step, Step::Commit(_) | Step::Abort(_))
}

/// After a crash or a failed call: empties the steps that the target shows to be done. Returns the commits among them
/// that follow no unfinished one.
pub fn drop_done(batch: &mut Batch, target: &WriteIds) -> Vec<Arc<Commit>> {
    let (mut done, mut in_order) = (Vec::new(), true);
    for step in &mut batch.steps {
        match step {
            Step::Commit(commit) if !commit.writes.is_empty() => {
                // A transaction that someone aborted on the target soon reads as committed too.
                let had_files = batch.placed.contains(&commit.txn) || !commit.has_files_to_place();
                let is_done =
                    had_files && commit.writes.iter().all(|write| target[&write.route.target].is_committed(write.id));
                in_order &= is_done;
                if is_done {
                    let nothing = Arc::new(Commit { txn: commit.txn, origin: None, writes: Vec::new() });
                    done.extend(Some(std::mem::replace(commit, nothing)).filter(|_| in_order));
                }
            }
            Step::Table(route, TableStep::Allocate(allocation)) => {
                let open = &target[&route.target].open;
                allocation.advance(allocation.ids.iter().take_while(|(_, id)| open.contains(id)).count());
            }
            _ => {}
        }
    }
    done
}

/// Plays the steps against the target's write ids, and names the first table that is not as the planner believes.
pub fn check(steps: &VecDeque<Step>, mut target: WriteIds, in_doubt: bool) -> Result<(), Rejection> {
    for step in steps {
        match step {
            Step::Table(route, TableStep::Allocate(Allocation { after, ids, .. })) => {
                let Some((_, last)) = ids.last() else { continue };
                let table = target.entry(route.target.clone()).or_default();
                expect_highest(route, table.highest, *after)?;
                table.highest = *last;
                table.open.extend(ids.iter().map(|(_, id)| *id));
            }
            Step::Table(route, TableStep::Seed(id)) => {
                let table = target.entry(route.target.clone()).or_default();
                if !(in_doubt && table.highest >= *id) {
                    expect_highest(route, table.highest, WriteId(0))?;
                    table.highest = *id;
                }
            }
            Step::Commit(commit) => {
                if let Some(write) =
                    commit.writes.iter().find(|write| !target[&write.route.target].open.contains(&write.id))
                {
                    let reason = format!("write {} is no longer open on the target", write.id);
                    return Err(Rejection { table: write.route.source.clone(), reason });
                }
            }
            _ => {}
        }
    }
    Ok(())
}

fn expect_highest(route: &Route, found: WriteId, expected: WriteId) -> Result<(), Rejection> {
    if found == expected {
        return Ok(());
    }
    let reason = format!("the target's write id is {found}, not {expected}, so someone else changed the table there");
    Err(Rejection { table: route.source.clone(), reason })
}
