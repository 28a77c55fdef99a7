//! Finding what lies below a table's folder.

use futures::{StreamExt, TryStreamExt, stream};
use hivereplay_events::WriteId;

use super::{Entry, Location, ReadStorage};
use crate::acid;
use crate::error::{ErrorKind, Result, Tolerate};

const CONCURRENT_LISTINGS: usize = 16;

/// `parent/name`, where `parent` may be empty.
pub fn below(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.to_owned() } else { format!("{parent}/{name}") }
}

/// A folder's entries; none if it does not exist.
pub async fn entries(storage: &dyn ReadStorage, folder: &Location) -> Result<Vec<Entry>> {
    Ok(storage.list(folder).await.tolerate(ErrorKind::NotFound)?.unwrap_or_default())
}

/// The paths of a table's partitions, which is one empty path if it has no keys. Fails if the table's folder is
/// missing: that is more likely a file system that is not mounted here than an empty table.
pub async fn partitions(storage: &dyn ReadStorage, table: &Location, keys: usize) -> Result<Vec<String>> {
    let children = |parent: &str, entries: Vec<Entry>| -> Vec<String> {
        let folders = entries.into_iter().filter(|entry| entry.length.is_none() && entry.name.contains('='));
        folders.filter(|entry| !entry.name.starts_with('.')).map(|entry| below(parent, &entry.name)).collect()
    };
    let top = storage.list(table).await?;
    let mut paths = if keys == 0 { vec![String::new()] } else { children("", top) };
    for _ in 1..keys {
        let level = stream::iter(paths)
            .map(|path| async move { entries(storage, &table.join(&path)).await.map(|found| children(&path, found)) });
        paths = level.buffered(CONCURRENT_LISTINGS).try_concat().await?;
    }
    Ok(paths)
}

/// The paths and lengths of the files at any depth below a folder, leaving out what readers do not need.
pub async fn data_files(storage: &dyn ReadStorage, folder: &Location) -> Result<Vec<(String, u64)>> {
    let (mut files, mut unlisted) = (Vec::new(), vec![String::new()]);
    while let Some(parent) = unlisted.pop() {
        for entry in storage.list(&folder.join(&parent)).await? {
            match entry.length {
                _ if acid::is_hidden(&entry.name) && entry.name != acid::MARKER_FILE => {}
                Some(length) => files.push((below(&parent, &entry.name), length)),
                None => unlisted.push(below(&parent, &entry.name)),
            }
        }
    }
    Ok(files)
}

/// The ACID folders of each partition that has one which holds or replaces the files of these writes.
pub async fn folders_around(
    storage: &dyn ReadStorage,
    table: &Location,
    keys: usize,
    writes: &[WriteId],
) -> Result<Vec<(String, Vec<acid::AcidFolder>)>> {
    let listed = stream::iter(partitions(storage, table, keys).await?).map(|partition| async move {
        let found = entries(storage, &table.join(&partition)).await?;
        Ok((partition, found.iter().filter_map(|entry| acid::AcidFolder::parse(&entry.name)).collect::<Vec<_>>()))
    });
    let mut listed = listed.buffered(CONCURRENT_LISTINGS);
    let mut kept = Vec::new();
    while let Some((partition, folders)) = listed.try_next().await? {
        if folders.iter().any(|folder| writes.iter().any(|id| folder.covers(*id))) {
            kept.push((partition, folders));
        }
    }
    Ok(kept)
}
