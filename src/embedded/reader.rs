//! Reads a table as Hive would, if each line of a file were a row, and each line of a delete delta named one.

use futures::TryStreamExt;
use hivereplay_events::objects::Stored;
use hivereplay_events::{TableName, TxnId, WriteId};

use crate::acid::{AcidFolder, FolderKind, MARKER_FILE, Marker, is_hidden};
use crate::error::Result;
use crate::metastore::{Metastore, Visibility};
use crate::storage::{Location, ReadStorage, walk};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// Sorted.
    pub rows: Vec<String>,
    /// What `count(*)` gives: the statistics' answer wherever they claim to be exact.
    pub count: usize,
}

/// A table that does not exist reads as empty.
pub async fn read(metastore: &Metastore, storage: &dyn ReadStorage, name: &TableName) -> Result<Reading> {
    let Some(table) = metastore.table(name).await? else { return Ok(Reading::default()) };
    let write_ids = metastore.write_ids_of(name).await?;
    let reader = Reader { storage, write_ids, txns: metastore.transactions().await? };
    let mut reading = Reading::default();
    if table.partition_keys().next().is_none() {
        reader.add(&table, &mut reading).await?;
    } else {
        for partition in metastore.partitions(name, &metastore.partition_names(name).await?, false).await? {
            reader.add(&partition, &mut reading).await?;
        }
    }
    reading.rows.sort();
    Ok(reading)
}

pub struct Reader<'a> {
    pub storage: &'a dyn ReadStorage,
    pub write_ids: Visibility<WriteId>,
    pub txns: Visibility<TxnId>,
}

impl Reader<'_> {
    async fn add(&self, object: &impl Stored, reading: &mut Reading) -> Result<()> {
        let Ok(folder) = Location::parse(object.location().unwrap_or_default()) else { return Ok(()) };
        let rows = self.rows(&folder).await?;
        let claimed = object.parameter("numRows").and_then(|count| count.parse().ok());
        reading.count += claimed.filter(|_| object.accuracy().row_count).unwrap_or(rows.len());
        reading.rows.extend(rows);
        Ok(())
    }

    /// The rows of one partition's folder.
    pub async fn rows(&self, partition: &Location) -> Result<Vec<String>> {
        let entries = walk::entries(self.storage, partition).await?;
        let folders = entries.iter().filter_map(|entry| AcidFolder::parse(&entry.name));
        let mut folders: Vec<_> =
            folders.filter(|folder| folder.visible_with.is_none_or(|txn| self.txns.is_committed(txn))).collect();
        folders.sort();
        let mut base = None;
        for folder in folders.iter().filter(|folder| folder.is_base()) {
            if self.is_valid_base(folder, &partition.join(&folder.to_string())).await {
                base = Some(*folder);
            }
        }
        let is_current = |delta: &&AcidFolder| {
            !delta.is_base()
                && self.write_ids.is_committed(delta.last)
                && base.is_none_or(|base| delta.last > base.last)
        };
        let mut rows = Vec::new();
        // Sorted by kind, so deletes come last.
        for folder in base.iter().chain(folders.iter().filter(is_current)) {
            let location = partition.join(&folder.to_string());
            for (file, _) in
                walk::data_files(self.storage, &location).await?.iter().filter(|(file, _)| !is_hidden(file))
            {
                let text = self.text(&location.join(file)).await?;
                match folder.kind {
                    FolderKind::DeleteDelta => rows.retain(|row: &String| text.lines().all(|line| line != row)),
                    _ => rows.extend(text.lines().map(str::to_owned)),
                }
            }
        }
        Ok(rows)
    }

    async fn is_valid_base(&self, base: &AcidFolder, location: &Location) -> bool {
        let marked =
            self.text(&location.join(MARKER_FILE)).await.is_ok_and(|marker| marker == Marker::Compacted.content());
        let (compacted, ids) = (base.is_compacted() || marked, &self.write_ids);
        match ids.open.first() {
            _ if !compacted && ids.aborted.contains(&base.last) => false,
            // Even the open write itself.
            Some(lowest) if base.last <= *lowest => true,
            Some(_) if compacted => false,
            _ => ids.has_ended(base.last),
        }
    }

    async fn text(&self, file: &Location) -> Result<String> {
        let chunks: Vec<_> = self.storage.read(file).await?.try_collect().await?;
        Ok(String::from_utf8_lossy(&chunks.concat()).into_owned())
    }
}
