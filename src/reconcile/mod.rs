//! Compares a held table on the source with the target, and copies what is lacking to where no reader sees it yet.
//! The planner turns the resulting [`Snapshot`] into the same steps that events give.

mod folders;

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use hivereplay_events::objects::Table;
use hivereplay_events::{TableName, WriteId};

use crate::acid::{self, AcidFolder, Marker};
use crate::copy::{Copier, Transfer};
use crate::error::{ErrorKind, Result, ServiceError, Tolerate};
use crate::metastore::{Metastore, Visibility};
use crate::plan::{Expectation, Snapshot};
use crate::storage::{Entry, Location, walk};
pub use folders::View;

const CONCURRENT_PARTITIONS: usize = 16;
const CONCURRENT_FOLDERS: usize = 16;
/// Their sketches take tens of kilobytes for each partition, and a snapshot is held in memory.
const MAX_PARTITIONS_WITH_COLUMN_STATISTICS: usize = 2000;

/// Why a table stays held for now.
#[derive(Debug, thiserror::Error)]
pub enum Setback {
    #[error(transparent)]
    Service(#[from] ServiceError),
    #[error("{0}")]
    Table(String),
}

impl From<String> for Setback {
    fn from(reason: String) -> Self {
        Self::Table(reason)
    }
}

pub struct Reconciler {
    pub source: Metastore,
    pub target: Metastore,
    pub copier: Copier,
}

/// One table's comparison.
struct Job<'a> {
    copier: &'a Copier,
    expectation: &'a Expectation,
    view: &'a View,
    /// `None` if the target has no such table.
    target: Option<Visibility<WriteId>>,
}

#[derive(Default)]
struct Outcome {
    staged: Vec<(String, String)>,
    newer: Vec<AcidFolder>,
}

impl Reconciler {
    /// What the source has committed now.
    pub async fn view(&self, table: &TableName) -> Result<View> {
        let write_ids = self.source.write_ids_of(table).await?;
        Ok(View { write_ids, txns: self.source.transactions().await? })
    }

    /// Copies the bulk of a table while replay goes on, so that [`Self::snapshot`] has little left to do.
    pub async fn copy_ahead(&self, expectation: &Expectation) -> Result<(), Setback> {
        let view = self.view(&expectation.route.source).await?;
        self.job(expectation, &view).await?.run().await.map(drop)
    }

    /// Brings over all that `view` needs. The view is in the past, so the cleaner may have spoilt it.
    pub async fn snapshot(&self, expectation: &Expectation, view: View) -> Result<Snapshot, Setback> {
        let name = &expectation.route.source;
        let table = self.source.table_with_statistics(name).await?.ok_or("it is gone from the source".to_owned())?;
        let partitions = match expectation.route.partition_keys {
            0 => Vec::new(),
            _ => {
                let names = self.source.partition_names(name).await?;
                self.source.partitions(name, &names, names.len() <= MAX_PARTITIONS_WITH_COLUMN_STATISTICS).await?
            }
        };
        let job = self.job(expectation, &view).await?;
        let Outcome { staged, newer } = job.run().await?;
        if !newer.is_empty() {
            let present = self.view(name).await?;
            if let Some(folder) = newer.iter().find(|folder| present.admits(folder)) {
                return Err(
                    format!("{folder} was committed while the snapshot was taken; another is on its way").into()
                );
            }
        }
        let exists_on_target = job.target.is_some();
        Ok(Snapshot { table, partitions, write_ids: view.write_ids, exists_on_target, staged })
    }

    /// The table as the source has it now, and whether it has constraints.
    pub async fn inspect(&self, name: &TableName) -> Result<Option<(Table, bool)>> {
        let Some(table) = self.source.table(name).await? else { return Ok(None) };
        let constrained = self.source.has_constraints(name).await.tolerate(ErrorKind::NotFound)?;
        Ok(constrained.map(|constrained| (table, constrained)))
    }

    async fn job<'a>(&'a self, expectation: &'a Expectation, view: &'a View) -> Result<Job<'a>, Setback> {
        let name = &expectation.route.target;
        let exists = self.target.table(name).await?.is_some();
        let write_ids = self.target.write_ids_of(name).await?;
        expectation.check(exists, &write_ids)?;
        Ok(Job { copier: &self.copier, expectation, view, target: exists.then_some(write_ids) })
    }
}

impl Job<'_> {
    async fn run(&self) -> Result<Outcome, Setback> {
        let route = &self.expectation.route;
        let mut partitions =
            BTreeSet::from_iter(walk::partitions(&*self.copier.source, &route.from, route.partition_keys).await?);
        partitions.extend(self.expectation.truncated.keys().cloned());
        let mut outcomes =
            stream::iter(partitions).map(|partition| self.partition(partition)).buffer_unordered(CONCURRENT_PARTITIONS);
        let mut total = Outcome::default();
        while let Some(outcome) = outcomes.try_next().await? {
            total.staged.extend(outcome.staged);
            total.newer.extend(outcome.newer);
        }
        Ok(total)
    }

    async fn partition(&self, partition: String) -> Result<Outcome, Setback> {
        let route = &self.expectation.route;
        let (from, to) = (route.from.join(&partition), route.to.join(&partition));
        let (theirs, ours) =
            (walk::entries(&*self.copier.source, &from).await?, walk::entries(&*self.copier.target, &to).await?);
        let parsed = |entries: &[Entry]| -> Vec<_> {
            entries.iter().filter_map(|entry| AcidFolder::parse(&entry.name)).collect()
        };
        if let Some(entry) = theirs.iter().find(|entry| acid::is_misnamed(&entry.name)) {
            return Err(format!("{} is not named as Hive names an ACID folder", from.join(&entry.name)).into());
        }
        let (mut on_source, on_target) = (parsed(&theirs), parsed(&ours));
        let emptied = self
            .expectation
            .truncated
            .get(&partition)
            .map(|id| AcidFolder::base(*id))
            .filter(|base| !on_source.contains(base));
        on_source.extend(emptied);

        let selection = folders::select(&on_source, self.view)?;
        let mut wanted = BTreeMap::new();
        for folder in &selection.current {
            wanted.extend(folders::destination(folder, self.target.as_ref(), &on_target)?.map(|name| (name, *folder)));
        }
        for entry in ours.iter().filter(|entry| !wanted.contains_key(&entry.name)) {
            if folders::is_leftover(&entry.name, self.target.as_ref()) {
                self.copier.target.remove(&to.join(&entry.name)).await?;
            }
        }
        if self.target.is_none() && !selection.current.iter().any(AcidFolder::is_base) {
            self.copy_originals(&from, &to, &theirs, &ours).await?;
        }

        let staged = wanted.keys().filter_map(|name| Some((name, name.strip_prefix(acid::STAGING_PREFIX)?)));
        let staged =
            staged.map(|(name, real)| (walk::below(&partition, name), walk::below(&partition, real))).collect();
        let copies = stream::iter(wanted).map(|(name, folder)| {
            let source = (Some(folder) != emptied).then(|| from.join(&folder.to_string()));
            self.copy_folder(source, to.join(&name), Some(folder))
        });
        copies.buffer_unordered(CONCURRENT_FOLDERS).try_collect::<()>().await?;
        Ok(Outcome { staged, newer: selection.newer })
    }

    /// The files that a table had before it was made transactional. Any base replaces them.
    async fn copy_originals(&self, from: &Location, to: &Location, theirs: &[Entry], ours: &[Entry]) -> Result<()> {
        let mut files = Vec::new();
        for entry in
            theirs.iter().filter(|entry| !acid::is_hidden(&entry.name) && AcidFolder::parse(&entry.name).is_none())
        {
            let (from, to) = (from.join(&entry.name), to.join(&entry.name));
            match entry.length {
                None => self.copy_folder(Some(from), to, None).await?,
                Some(_) if ours.contains(entry) => {}
                Some(_) => files.push(Transfer::File { from, to }),
            }
        }
        self.copier.transfer(files).await
    }

    /// A file that an earlier try left with the right length is whole: committed files never change.
    async fn copy_folder(&self, from: Option<Location>, to: Location, folder: Option<AcidFolder>) -> Result<()> {
        let present = walk::data_files(&*self.copier.target, &to).await.tolerate(ErrorKind::NotFound)?;
        let present: BTreeMap<String, u64> = present.into_iter().flatten().collect();
        let mut transfers = Vec::new();
        let files = match &from {
            Some(from) => walk::data_files(&*self.copier.source, from).await?,
            None => Vec::new(),
        };
        for (path, _) in files.iter().filter(|(path, length)| present.get(path) != Some(length)) {
            transfers.extend(from.as_ref().map(|from| Transfer::File { from: from.join(path), to: to.join(path) }));
        }
        // Without its suffix only a marker shows that a base was compacted; and an empty base must exist all the same.
        let marker = match folder.filter(AcidFolder::is_base) {
            _ if files.iter().any(|(path, _)| path == acid::MARKER_FILE) => None,
            Some(base) if base.is_compacted() => Some(Marker::Compacted),
            Some(_) if files.is_empty() => Some(Marker::Truncated),
            _ => None,
        };
        let marker = marker.filter(|marker| present.get(acid::MARKER_FILE) != Some(&(marker.content().len() as u64)));
        transfers.extend(marker.map(|marker| Transfer::Marker { base: to, marker }));
        self.copier.transfer(transfers).await
    }
}
