//! Which of a partition's folders make up a snapshot, and which of those the target lacks. No I/O.

use std::cmp::Reverse;

use hivereplay_events::{TxnId, WriteId};

use crate::acid::{AcidFolder, STAGING_PREFIX};
use crate::metastore::Visibility;

/// What is committed on the source.
#[derive(Debug, Clone)]
pub struct View {
    pub write_ids: Visibility<WriteId>,
    pub txns: Visibility<TxnId>,
}

impl View {
    /// Whether a reader with this view may use the folder.
    pub fn admits(&self, folder: &AcidFolder) -> bool {
        match folder.visible_with {
            Some(txn) => self.txns.is_committed(txn) && all_ended(folder, &self.write_ids),
            None if folder.first == folder.last => self.write_ids.is_committed(folder.last),
            None => all_ended(folder, &self.write_ids),
        }
    }
}

fn all_ended(folder: &AcidFolder, ids: &Visibility<WriteId>) -> bool {
    folder.last <= ids.highest && !ids.open.iter().any(|id| folder.covers(*id))
}

fn none_ended(folder: &AcidFolder, ids: &Visibility<WriteId>) -> bool {
    (folder.first.0..=folder.last.min(ids.highest).0).all(|id| ids.open.contains(&WriteId(id)))
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// The best base, if there is one, and the deltas above it.
    pub current: Vec<AcidFolder>,
    /// Folders beyond the view that would let the cleaner take current ones, should they be committed by now.
    pub newer: Vec<AcidFolder>,
}

pub fn select(folders: &[AcidFolder], view: &View) -> Result<Selection, String> {
    let (mut usable, mut newer): (Vec<AcidFolder>, Vec<AcidFolder>) =
        folders.iter().partition(|folder| view.admits(folder));
    let base = usable.iter().filter(|folder| folder.is_base()).max().copied();
    let is_live = |folder: &AcidFolder| base.is_none_or(|base| folder.last > base.last);
    // A streaming batch shares one folder among its transactions, and only the metastore tells their rows apart.
    let is_mixed = |folder: &&AcidFolder| {
        let ids = &view.write_ids;
        let is_batch = folder.first < folder.last && !folder.is_compacted() && is_live(folder);
        is_batch
            && !none_ended(folder, ids)
            && ids.open.union(&ids.aborted).chain([&ids.highest.next()]).any(|id| folder.covers(*id))
    };
    if let Some(folder) = folders.iter().find(is_mixed) {
        return Err(format!(
            "{folder} mixes committed rows with others; it has to be closed and compacted on the source"
        ));
    }
    newer.retain(|folder| folder.is_base() || folder.is_compacted());

    usable.retain(|folder| !folder.is_base() && is_live(folder));
    usable.sort_by_key(|folder| (folder.first, Reverse(folder.last), Reverse(folder.visible_with), folder.statement));
    let mut current: Vec<AcidFolder> = Vec::new();
    for folder in usable {
        // Statements and deletes of one write, or the two halves of one compaction, stand side by side.
        let is_sibling = |kept: &AcidFolder| {
            (kept.first, kept.last, kept.visible_with) == (folder.first, folder.last, folder.visible_with)
        };
        if current.last().is_none_or(|kept| folder.last > kept.last || is_sibling(kept)) {
            current.push(folder);
        }
    }
    Ok(Selection { current: base.into_iter().chain(current).collect(), newer })
}

/// The name under which to copy a current folder, or `None` if the target has its writes already.
/// `target` is `None` for a table that does not exist there yet, and so has no readers.
pub fn destination(
    folder: &AcidFolder,
    target: Option<&Visibility<WriteId>>,
    on_target: &[AcidFolder],
) -> Result<Option<String>, String> {
    // The suffix names a transaction that the target has never heard of.
    let name = AcidFolder { visible_with: None, ..*folder }.to_string();
    let Some(target) = target else { return Ok(Some(name)) };
    if folder.is_base() {
        let is_overwrite =
            !folder.is_compacted() || on_target.iter().any(|other| other.is_base() && other.last == folder.last);
        let is_there = all_ended(folder, target) || (is_overwrite && target.has_ended(folder.last));
        // Readers would take a base for committed as soon as no lower write is open.
        return Ok((!is_there).then(|| format!("{STAGING_PREFIX}{name}")));
    }
    if all_ended(folder, target) {
        Ok(None)
    } else if none_ended(folder, target) {
        Ok(Some(name))
    } else {
        Err(format!(
            "the source's {folder} merges writes that the target has with writes that it lacks; \
             run a major compaction of the table on the source"
        ))
    }
}

/// Whether a folder on the target is only ever there by an earlier try, and may be removed unless it is wanted again.
pub fn is_leftover(name: &str, target: Option<&Visibility<WriteId>>) -> bool {
    name.starts_with(STAGING_PREFIX)
        || AcidFolder::parse(name).is_some_and(|folder| target.is_none_or(|target| none_ended(&folder, target)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Names as Hive writes them, from a short form such as `delta_3_4_v9`.
    fn folders(names: &str) -> Vec<AcidFolder> {
        let pad = |part: &str| match part.trim_start_matches(['v', 's']).parse::<u32>() {
            Ok(number) if part.starts_with('s') => format!("{number:04}"),
            Ok(number) => format!("{}{number:07}", if part.starts_with('v') { "v" } else { "" }),
            Err(_) => part.to_owned(),
        };
        let name = |short: &str| short.split('_').map(pad).collect::<Vec<_>>().join("_");
        names.split_whitespace().map(|short| AcidFolder::parse(&name(short)).unwrap()).collect()
    }

    fn ids(highest: i64, open: &[i64], aborted: &[i64]) -> Visibility<WriteId> {
        let set = |ids: &[i64]| ids.iter().copied().map(WriteId).collect();
        Visibility { highest: WriteId(highest), open: set(open), aborted: set(aborted) }
    }

    fn selected(listing: &str, write_ids: Visibility<WriteId>) -> Result<Selection, String> {
        let txns = Visibility { highest: TxnId(50), open: [TxnId(40)].into(), aborted: Default::default() };
        select(&folders(listing), &View { write_ids, txns })
    }

    #[test]
    fn a_snapshot_is_the_best_base_and_the_committed_deltas_above_it() {
        let listing = "delta_1_1_s0 base_1 base_2_v9 base_2 delta_3_3_s0 delta_4_4_s0 delete_delta_4_4_s1 delta_5_5_s0 delta_6_6_s0 base_7";
        let expected =
            Selection { current: folders("base_2_v9 delta_4_4_s0 delete_delta_4_4_s1"), newer: folders("base_7") };
        assert_eq!(selected(listing, ids(5, &[5], &[3])), Ok(expected));
    }

    #[test]
    fn only_a_finished_compaction_stands_in_for_its_deltas() {
        let deltas = "delta_1_1_s0 delete_delta_2_2_s0";
        let finished = selected(&format!("{deltas} delta_1_2_v9 delete_delta_1_2_v9"), ids(2, &[], &[])).unwrap();
        assert_eq!(finished.current, folders("delta_1_2_v9 delete_delta_1_2_v9"));
        let running = selected(&format!("{deltas} base_2_v40"), ids(2, &[], &[])).unwrap();
        assert_eq!(running, Selection { current: folders(deltas), newer: folders("base_2_v40") });
    }

    #[test]
    fn a_streaming_batch_is_taken_only_if_all_of_it_committed() {
        assert_eq!(selected("delta_1_3", ids(3, &[], &[])).unwrap().current, folders("delta_1_3"));
        assert!(selected("delta_1_3", ids(3, &[], &[2])).is_err());
        assert!(selected("delta_1_3", ids(3, &[3], &[])).is_err());
    }

    #[test]
    fn the_target_gets_only_what_it_lacks_and_never_a_row_twice() {
        let target = ids(5, &[5], &[]);
        let to = |name| destination(&folders(name)[0], Some(&target), &[]);
        assert_eq!(to("delta_4_4_s0"), Ok(None));
        assert_eq!(to("base_4_v9"), Ok(None));
        assert_eq!(to("delta_5_7_v9"), Ok(Some("delta_0000005_0000007".into())));
        assert_eq!(to("base_5_v9"), Ok(Some("_tmp.hivereplay.base_0000005".into())));
        assert!(to("delta_4_7_v9").unwrap_err().contains("major compaction"));
        assert!(is_leftover("delta_0000005_0000005_0000", Some(&target)));
        assert!(!is_leftover("delta_0000004_0000004_0000", Some(&target)));
    }
}
