//! When the target may vouch for statistics: only after the commit of a write that had its table to itself.
//!
//! Hive answers `count(*)`, `min` and `max` from statistics that are marked as exact, and events carry that mark before
//! their transaction has committed. So every image is sent without it, and the mark follows the commit.

use std::collections::BTreeSet;
use std::sync::Arc;

use hivereplay_events::objects::{Accuracy, ColumnStatistics};
use hivereplay_events::{TableName, WriteId};

use super::state::{Image, OpenWrite, Statistics};
use super::{Planner, Route};

impl Planner {
    /// A held table has no image, but its writes may still spoil a count.
    pub(super) fn note_image(
        &mut self,
        table: &TableName,
        partition: &str,
        image: Option<Image>,
        accuracy: Accuracy,
        id: WriteId,
    ) {
        if !accuracy.row_count {
            self.trust_count_again(table, partition);
        } else if self.counts_an_old_state(table, id) {
            self.state.tables.entry(table).miscounted.insert(partition.to_owned());
        }
        if self.state.tables.get(table).is_some_and(|state| state.stale_bounds.contains_key(partition))
            && accuracy.columns.is_empty()
        {
            self.state.tables.entry(table).stale_bounds.remove(partition);
        }
        if let Some(statistics) = self.reported(table, partition, id) {
            (statistics.image, statistics.accuracy) = (image, accuracy);
        }
    }

    /// ANALYZE, which also follows a compaction, reports under the highest write id that it saw. If another write has
    /// begun since, its count may lack that one.
    fn counts_an_old_state(&self, table: &TableName, id: WriteId) -> bool {
        let Some(state) = self.state.tables.get(table).filter(|_| id > WriteId(0)) else { return false };
        let open: Vec<WriteId> = self.open_writes(table).map(|(_, open)| open).collect();
        !open.contains(&id) && (id < state.source_highest || !open.is_empty())
    }

    pub(super) fn note_columns(
        &mut self,
        table: &TableName,
        mut columns: ColumnStatistics,
        accuracy: Accuracy,
        id: WriteId,
    ) {
        let is_live = self.route_for_event(table).is_some();
        if columns.engine() != "hive" || !self.state.tables.contains_key(table) {
            return;
        }
        for column in columns.columns_without_bounds() {
            self.state
                .tables
                .entry(table)
                .stale_bounds
                .entry(columns.partition().to_owned())
                .or_default()
                .insert(column.to_owned());
        }
        if !is_live {
            return;
        }
        if let Some(statistics) = self.reported(table, columns.partition(), id) {
            statistics.columns.take().into_iter().for_each(|earlier| columns.inherit(earlier));
            (statistics.columns, statistics.accuracy) = (Some(columns), accuracy);
        }
    }

    /// What write `id` has reported so far. A change by anyone else spoils what the open writes will report.
    fn reported(&mut self, table: &TableName, partition: &str, id: WriteId) -> Option<&mut Statistics> {
        if self.open_writes(table).all(|(_, open)| open != id) {
            self.mark_concurrent(table);
        }
        Some(self.open_write_mut(table, id)?.statistics.entry(partition.to_owned()).or_default())
    }

    pub(super) fn mark_concurrent(&mut self, table: &TableName) {
        for (_, id) in self.open_writes(table).collect::<Vec<_>>() {
            self.open_write_mut(table, id).into_iter().for_each(|write| write.alone = false);
        }
    }

    /// The source has dropped or reset the count, so any count that it vouches for later is a new one.
    pub(super) fn trust_count_again(&mut self, table: &TableName, partition: &str) {
        if self.state.tables.get(table).is_some_and(|state| state.miscounted.contains(partition)) {
            self.state.tables.entry(table).miscounted.remove(partition);
        }
    }

    /// Plans the statistics of a write that is about to commit into `partitions`.
    pub(super) fn settle_statistics(&mut self, route: &Arc<Route>, write: OpenWrite, mut partitions: BTreeSet<&str>) {
        let miscounted = &self.state.tables[&route.source].miscounted;
        let is_exact =
            |name: &str, reported: &Statistics| write.alone && reported.image.is_some() && !miscounted.contains(name);
        let (exact, doubtful): (Vec<_>, Vec<_>) =
            write.statistics.into_iter().partition(|(name, reported)| is_exact(name, reported));
        // The alter that brought an image has already withdrawn the mark.
        exact.iter().for_each(|(name, _)| _ = partitions.remove(name.as_str()));
        let doubtful = doubtful.iter().map(|(name, _)| name.as_str());
        self.builder.distrust(route, partitions.into_iter().chain(doubtful), write.id);
        for (name, statistics) in exact {
            self.trust(route, name, statistics, write.id);
        }
    }

    pub(super) fn trust(&mut self, route: &Arc<Route>, partition: String, mut statistics: Statistics, id: WriteId) {
        let stale =
            self.state.tables[&route.source].stale_bounds.get(&partition).into_iter().flatten().map(String::as_str);
        for column in stale.chain(statistics.columns.iter().flat_map(ColumnStatistics::columns_without_bounds)) {
            statistics.accuracy.columns.remove(column);
        }
        self.builder.trust(route, partition, statistics, id);
    }
}
