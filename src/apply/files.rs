//! Puts a commit's files in place, where no reader sees them before the commit.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use hivereplay_events::{TxnId, WriteId};

use super::Failure;
use crate::acid::{AcidFolder, DataPath, MARKER_FILE, Marker, STAGING_PREFIX, is_hidden};
use crate::copy::{Copier, STREAMS, Transfer};
use crate::error::{ErrorKind, Result, Tolerate};
use crate::metastore::WriteNotice;
use crate::plan::{Commit, Route, Write};
use crate::storage::walk;

/// Copies the files, and returns a notice for each partition written. `target_txn` is the commit's id on the target.
pub async fn place(copier: &Copier, commit: &Commit, target_txn: Option<TxnId>) -> Result<Vec<WriteNotice>, Failure> {
    let placed = stream::iter(0..commit.writes.len()).map(|index| async move {
        let write = &commit.writes[index];
        place_write(copier, write, target_txn).await.map_err(|failure| failure.about(&write.route.source))
    });
    placed.buffered(STREAMS).try_concat().await
}

/// Whether placing the files takes the commit's id on the target.
pub fn needs_target_txn(commit: &Commit) -> bool {
    commit.writes.iter().any(|write| {
        let is_base =
            |path: &String| DataPath::parse(path, write.route.partition_keys).is_some_and(|path| path.folder.is_base());
        write.is_lowest_open
            && (!write.truncated.is_empty() || write.files.as_ref().is_none_or(|files| files.iter().any(is_base)))
    })
}

async fn place_write(copier: &Copier, write: &Write, target_txn: Option<TxnId>) -> Result<Vec<WriteNotice>, Failure> {
    let route = &write.route;
    let (found, found_empty_bases);
    let (files, empty_bases): (&[String], &[String]) = match &write.files {
        Some(files) => (files, &[]),
        None => {
            (found, found_empty_bases) = find_files(copier, write).await?;
            (&found, &found_empty_bases)
        }
    };
    // A base that readers would take as committed gets a suffix that hides it until the target's own commit.
    let folder_name = |folder: AcidFolder| {
        AcidFolder { visible_with: target_txn.filter(|_| folder.is_base() && write.is_lowest_open), ..folder }
            .to_string()
    };
    let staged = staged_partitions(write, files);
    if let Some(partition) = staged.difference(&maybe_staged_partitions(write)).next() {
        return Err(Failure::table(
            &route.source,
            format!("write {} loaded files into `{partition}` unannounced", write.id),
        ));
    }
    let (mut transfers, mut notices) = (Vec::new(), BTreeMap::new());
    let mut add = |partition: &str, subfolder: String, transfer: Transfer| {
        notices.entry(partition.to_owned()).or_insert_with(|| {
            let (table, file) = (route.target.clone(), transfer.destination());
            WriteNotice { table, write_id: write.id, partition: partition.to_owned(), subfolder, file }
        });
        transfers.push(transfer);
    };
    for (source_path, path) in
        files.iter().filter_map(|file| Some((file, DataPath::parse(file, route.partition_keys)?)))
    {
        let (name, name_until_commit) = match staged.contains(path.partition) && path.folder.is_base() {
            true => (path.folder.to_string(), format!("{STAGING_PREFIX}{}", path.folder)),
            false => (folder_name(path.folder), folder_name(path.folder)),
        };
        let to = route.to.join(path.partition).join(&name_until_commit).join(path.file);
        let subfolder = path.file.rsplit_once('/').map_or(name.clone(), |(inner, _)| walk::below(&name, inner));
        add(path.partition, subfolder, Transfer::File { from: route.from.join(source_path), to });
    }
    // An empty base has the effect of a truncate whichever way the source made it, and takes effect at the commit.
    for partition in write.truncated.iter().chain(empty_bases).collect::<BTreeSet<_>>() {
        let name = folder_name(AcidFolder::base(write.id));
        add(
            partition,
            name.clone(),
            Transfer::Marker { base: route.to.join(partition).join(&name), marker: Marker::Truncated },
        );
    }
    match copier.transfer(transfers).await {
        Err(error) if error.kind == ErrorKind::NotFound => Err(Failure::table(&route.source, error)),
        other => Ok(other.map(|()| notices.into_values().collect())?),
    }
}

/// The partitions in which the write's base cannot take the suffix that hides it. `LOAD DATA` puts plain files into a
/// full ACID table, and under a suffix readers would take them for a compactor's, with row ids in them.
fn staged_partitions<'a>(write: &Write, files: &'a [String]) -> BTreeSet<&'a str> {
    let paths = files.iter().filter_map(|file| DataPath::parse(file, write.route.partition_keys));
    let is_plain =
        |path: &DataPath| path.folder.is_base() && !path.file.starts_with("bucket_") && !is_hidden(path.file);
    paths.filter(|path| may_stage(write) && is_plain(path)).map(|path| path.partition).collect()
}

fn may_stage(write: &Write) -> bool {
    write.is_lowest_open && !write.route.is_insert_only
}

/// All that [`staged_partitions`] can give, from the step alone.
fn maybe_staged_partitions(write: &Write) -> BTreeSet<&str> {
    match &write.files {
        Some(files) => staged_partitions(write, files),
        None if write.route.partition_keys == 0 => [""].into(),
        None => write.touched.iter().map(String::as_str).collect(),
    }
}

/// Gives staged bases their names, as the last thing before the commit. A load has one, so it still appears whole.
pub async fn reveal(copier: &Copier, commit: &Commit) -> Result<(), Failure> {
    for write in commit.writes.iter().filter(|write| may_stage(write)) {
        for partition in maybe_staged_partitions(write) {
            let (folder, base) = (write.route.to.join(partition), AcidFolder::base(write.id));
            let renamed = copier
                .target
                .rename(&folder.join(&format!("{STAGING_PREFIX}{base}")), &folder.join(&base.to_string()))
                .await;
            renamed.tolerate(ErrorKind::NotFound).map_err(|error| Failure::from(error).about(&write.route.source))?;
        }
    }
    Ok(())
}

/// For a write whose files the source did not log: their paths, and the partitions in which it left an empty base.
async fn find_files(copier: &Copier, write: &Write) -> Result<(Vec<String>, Vec<String>), Failure> {
    let route = &write.route;
    let (mut files, mut empty_bases) = (Vec::new(), Vec::new());
    for (partition, folders) in
        walk::folders_around(&*copier.source, &route.from, route.partition_keys, &[write.id]).await?
    {
        if let Some(cover) = folders.iter().find(|folder| may_have_replaced(folder, write, &partition, &folders)) {
            let cover = walk::below(&partition, &cover.to_string());
            return Err(Failure::table(
                &route.source,
                format!("the files of write {} may have gone into {cover}", write.id),
            ));
        }
        for folder in folders.iter().filter(|folder| folder.is_written_by(write.id)) {
            let path = walk::below(&partition, &folder.to_string());
            let found = walk::data_files(&*copier.source, &route.from.join(&path)).await?;
            if folder.is_base() && found.iter().all(|(file, _)| file == MARKER_FILE) {
                empty_bases.push(partition.clone());
                continue;
            }
            files.extend(found.into_iter().map(|(file, _)| walk::below(&path, &file)));
        }
    }
    Ok((files, empty_bases))
}

/// Whether `folder` makes a listing unfit to say what the write wrote beside it.
fn may_have_replaced(folder: &AcidFolder, write: &Write, partition: &str, siblings: &[AcidFolder]) -> bool {
    let is_overwrite = folder.is_base() && !folder.is_compacted();
    // After a later overwrite the cleaner takes all older folders, so one that is left shows that it has not run.
    let is_uncleaned = siblings.iter().any(|older| older.last <= write.id);
    let is_harmless = is_overwrite && (is_uncleaned || write.touched.iter().all(|touched| touched != partition));
    folder.covers(write.id) && !folder.is_written_by(write.id) && !is_harmless
}

pub async fn discard(copier: &Copier, route: &Route, ids: &[WriteId]) -> Result<()> {
    let found = walk::folders_around(&*copier.target, &route.to, route.partition_keys, ids).await;
    for (partition, folders) in found.tolerate(ErrorKind::NotFound)?.unwrap_or_default() {
        for folder in folders.iter().filter(|folder| ids.iter().any(|id| (folder.first..=folder.last).contains(id))) {
            let removed = copier.target.remove(&route.to.join(&partition).join(&folder.to_string())).await;
            // Later steps would expose these files, so the policy waits, as for a store that is down.
            removed.map_err(|error| error.service.unreachable(error.message))?;
        }
    }
    Ok(())
}
