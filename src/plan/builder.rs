//! Gathers steps into a batch, and merges those that one call can serve.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use hivereplay_events::objects::{ACCURATE, Accuracy, Parameters, Partition, Stored, Table};
use hivereplay_events::{TableName, TxnId, WriteId};

use super::state::{Image, Statistics};
use super::{Allocation, Route, Step, TableStep};

const STATISTICS_PARAMETERS: [&str; 7] =
    [ACCURATE, "numFiles", "numFilesErasureCoded", "numRows", "rawDataSize", "totalSize", "transient_lastDdlTime"];

#[derive(Default)]
pub struct Builder {
    opens: Vec<TxnId>,
    steps: Vec<Step>,
    tables: BTreeMap<TableName, TableSteps>,
}

#[derive(Default)]
struct TableSteps {
    /// The step that further allocations may join.
    allocation: Option<usize>,
    /// By partition: the step that stops it vouching for its statistics, and its place in that step if it has an image.
    distrusted: BTreeMap<String, Option<(usize, usize)>>,
    /// By partition: what is exact once every commit of the batch is done.
    exact: BTreeMap<String, Statistics>,
    exact_as_of: Option<(Arc<Route>, WriteId)>,
}

impl Builder {
    pub fn push(&mut self, step: Step) {
        self.steps.push(step);
    }

    pub fn push_for(&mut self, route: &Arc<Route>, step: TableStep) {
        self.push(Step::Table(route.clone(), step));
    }

    /// All of a batch's transactions are opened by its first step, in the order of these calls.
    pub fn open(&mut self, txn: TxnId) {
        self.opens.push(txn);
    }

    /// An allocation may come early: an open write id shows readers nothing.
    pub fn allocate(&mut self, route: &Arc<Route>, allocation: Allocation) {
        let table = self.tables.entry(route.source.clone()).or_default();
        if let Some(Step::Table(_, TableStep::Allocate(earlier))) = table.allocation.map(|index| &mut self.steps[index])
            && !allocation.reallocate
            && earlier.ids.last().map(|(_, id)| id.next()) == allocation.ids.first().map(|(_, id)| *id)
        {
            earlier.ids.extend(allocation.ids);
            return;
        }
        table.allocation = (!allocation.reallocate).then_some(self.steps.len());
        self.push_for(route, TableStep::Allocate(allocation));
    }

    /// Of a run of alters that differ only in statistics, the last is sent in the place of the first.
    pub fn alter_table(&mut self, route: &Arc<Route>, image: Table, write_id: WriteId) {
        let table = self.tables.entry(route.source.clone()).or_default();
        table.exact.remove("");
        if let Some(Some((index, _))) = table.distrusted.get("")
            && let Step::Table(_, TableStep::Alter(earlier, earlier_id)) = &mut self.steps[*index]
            && differ_in_statistics_only(earlier, &image)
        {
            (*earlier, *earlier_id) = (image, write_id.max(*earlier_id));
            return;
        }
        table.distrusted.insert(String::new(), Some((self.steps.len(), 0)));
        self.push_for(route, TableStep::Alter(image, write_id));
    }

    /// Merges like [`Self::alter_table`], for each partition.
    pub fn alter_partitions(&mut self, route: &Arc<Route>, images: Vec<(String, Partition)>, write_id: WriteId) {
        let table = self.tables.entry(route.source.clone()).or_default();
        let mut unmerged = Vec::new();
        for (name, image) in images {
            table.exact.remove(&name);
            if let Some(Some((index, place))) = table.distrusted.get(&name)
                && let Some(Step::Table(_, TableStep::AlterPartitions(earlier, earlier_id))) =
                    self.steps.get_mut(*index)
                && differ_in_statistics_only(&earlier[*place], &image)
            {
                (earlier[*place], *earlier_id) = (image, write_id.max(*earlier_id));
                continue;
            }
            table.distrusted.insert(name, Some((self.steps.len(), unmerged.len())));
            unmerged.push(image);
        }
        if !unmerged.is_empty() {
            self.push_for(route, TableStep::AlterPartitions(unmerged, write_id));
        }
    }

    /// Makes sure that, from here on, these partitions vouch for no statistics.
    pub fn distrust<'a>(&mut self, route: &Arc<Route>, partitions: impl Iterator<Item = &'a str>, write_id: WriteId) {
        let table = self.tables.entry(route.source.clone()).or_default();
        let mut trusted = Vec::new();
        for name in partitions {
            table.exact.remove(name);
            if !table.distrusted.contains_key(name) {
                table.distrusted.insert(name.to_owned(), None);
                trusted.push(name.to_owned());
            }
        }
        if !trusted.is_empty() {
            self.push_for(route, TableStep::DistrustStatistics(trusted, write_id));
        }
    }

    /// Vouches for statistics at the end of the batch, unless a later step outdates them.
    pub fn trust(&mut self, route: &Arc<Route>, partition: String, statistics: Statistics, write_id: WriteId) {
        let table = self.tables.entry(route.source.clone()).or_default();
        table.exact.insert(partition, statistics);
        table.exact_as_of = Some((route.clone(), write_id));
    }

    pub fn finish(mut self) -> VecDeque<Step> {
        for table in std::mem::take(&mut self.tables).into_values() {
            if let Some((route, write_id)) = table.exact_as_of {
                self.push_exact(&route, table.exact.into_values(), write_id);
            }
        }
        let open = (!self.opens.is_empty()).then_some(Step::Open(self.opens));
        open.into_iter().chain(self.steps).collect()
    }

    /// An image vouches for the row count alone. Columns are vouched for only by the call that stores their statistics.
    fn push_exact(&mut self, route: &Arc<Route>, exact: impl Iterator<Item = Statistics>, write_id: WriteId) {
        let (mut partitions, mut all_columns) = (Vec::new(), Vec::new());
        for Statistics { image, columns, accuracy } in exact.filter(|statistics| statistics.accuracy.row_count) {
            match image {
                Some(Image::Table(table)) => self.push_for(route, TableStep::Alter(vouching(table), write_id)),
                Some(Image::Partition(partition)) => partitions.push(vouching(partition)),
                None => continue,
            }
            if let Some(mut columns) = columns {
                columns.retain_columns(|name| accuracy.columns.contains(name));
                columns.readdress(&route.target);
                all_columns.extend(Some(columns).filter(|columns| columns.columns().next().is_some()));
            }
        }
        if !partitions.is_empty() {
            self.push_for(route, TableStep::AlterPartitions(partitions, write_id));
        }
        if !all_columns.is_empty() {
            self.push_for(route, TableStep::ColumnStatistics(all_columns, write_id));
        }
    }
}

fn vouching<T: Stored>(mut object: T) -> T {
    object.set_parameter(ACCURATE, Accuracy::ROW_COUNT_ONLY);
    object
}

fn differ_in_statistics_only<T: Stored>(one: &T, other: &T) -> bool {
    let parameters = |object| {
        let all: BTreeMap<&str, &str> = Parameters::parameters(object);
        all.into_iter().filter(|(key, _)| !STATISTICS_PARAMETERS.contains(key))
    };
    let rest = |object| {
        <T as Parameters>::fields(object).fields().filter(|(id, _)| ![T::PARAMETERS, T::WRITE_ID].contains(id))
    };
    parameters(one).eq(parameters(other)) && rest(one).eq(rest(other))
}
