//! The names of the folders that hold an ACID table's writes.

use std::fmt;

use hivereplay_events::{TxnId, WriteId};

/// The file that tells readers how a base came about.
pub const MARKER_FILE: &str = "_metadata_acid";
/// Readers and the cleaner pass over a folder with this prefix.
pub const STAGING_PREFIX: &str = "_tmp.hivereplay.";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Marker {
    Compacted,
    Truncated,
}

impl Marker {
    pub fn content(self) -> &'static str {
        match self {
            Self::Compacted => r#"{"thisFileVersion":"0","dataFormat":"compacted"}"#,
            Self::Truncated => r#"{"thisFileVersion":"0","dataFormat":"truncated"}"#,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum FolderKind {
    /// Replaces everything with a write id up to its own.
    Base,
    Delta,
    DeleteDelta,
}

/// `base_W`, `delta_A_B` or `delete_delta_A_B`, perhaps with a statement and a `_vT` suffix.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct AcidFolder {
    pub kind: FolderKind,
    /// For a base, the same as `last`.
    pub first: WriteId,
    pub last: WriteId,
    pub statement: Option<u32>,
    /// Readers skip the folder until this transaction is committed *in their own metastore*. Compaction sets it.
    pub visible_with: Option<TxnId>,
}

impl AcidFolder {
    pub fn base(id: WriteId) -> Self {
        Self { kind: FolderKind::Base, first: id, last: id, statement: None, visible_with: None }
    }

    /// Only a name that prints back the same, so that a folder can be found again by what was parsed.
    pub fn parse(name: &str) -> Option<Self> {
        Self::parse_numbers(name).filter(|folder| folder.to_string() == name)
    }

    fn parse_numbers(name: &str) -> Option<Self> {
        let (name, visible_with) = match name.rsplit_once("_v") {
            Some((name, txn)) => (name, Some(TxnId(txn.parse().ok()?))),
            None => (name, None),
        };
        if let Some(id) = name.strip_prefix("base_") {
            return Some(Self { visible_with, ..Self::base(WriteId(id.parse().ok()?)) });
        }
        let (kind, numbers) = match name.strip_prefix("delete_delta_") {
            Some(numbers) => (FolderKind::DeleteDelta, numbers),
            None => (FolderKind::Delta, name.strip_prefix("delta_")?),
        };
        let mut numbers = numbers.splitn(3, '_');
        let (first, last) = (WriteId(numbers.next()?.parse().ok()?), WriteId(numbers.next()?.parse().ok()?));
        let statement = numbers.next().map(str::parse).transpose().ok()?;
        (first <= last).then_some(Self { kind, first, last, statement, visible_with })
    }

    pub fn is_base(&self) -> bool {
        self.kind == FolderKind::Base
    }

    pub fn is_compacted(&self) -> bool {
        self.visible_with.is_some()
    }

    /// Whether it holds this write's files as they were written, and no others.
    pub fn is_written_by(&self, id: WriteId) -> bool {
        self.first == id && self.last == id && !self.is_compacted()
    }

    /// Whether it holds, or stands in for, what this write wrote.
    pub fn covers(&self, id: WriteId) -> bool {
        id <= self.last && (self.is_base() || self.first <= id)
    }
}

impl fmt::Display for AcidFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            FolderKind::Base => write!(f, "base_{:07}", self.last.0)?,
            FolderKind::Delta => write!(f, "delta_{:07}_{:07}", self.first.0, self.last.0)?,
            FolderKind::DeleteDelta => write!(f, "delete_delta_{:07}_{:07}", self.first.0, self.last.0)?,
        }
        self.statement.map_or(Ok(()), |statement| write!(f, "_{statement:04}"))?;
        self.visible_with.map_or(Ok(()), |txn| write!(f, "_v{:07}", txn.0))
    }
}

/// Whether readers would take this for an ACID folder, though we cannot tell whose.
pub fn is_misnamed(name: &str) -> bool {
    ["base_", "delta_", "delete_delta_"].iter().any(|prefix| name.starts_with(prefix))
        && AcidFolder::parse(name).is_none()
}

/// Whether readers pass over a file or folder of this name.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.'])
}

/// A file's path below its table's folder, in its three parts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DataPath<'a> {
    /// Empty in a table without partitions.
    pub partition: &'a str,
    pub folder: AcidFolder,
    /// The file's name, after any folders such as those of a union.
    pub file: &'a str,
}

impl<'a> DataPath<'a> {
    pub fn parse(path: &'a str, partition_keys: usize) -> Option<Self> {
        let rest = path.splitn(partition_keys + 1, '/').nth(partition_keys)?;
        let (folder, file) = rest.split_once('/')?;
        let partition = path[..path.len() - rest.len()].trim_end_matches('/');
        Some(Self { partition, folder: AcidFolder::parse(folder)?, file })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hives_folder_names_read_and_print_back() {
        for name in [
            "base_0000007",
            "base_0000007_v0000123",
            "delta_0000003_0000003_0001",
            "delete_delta_0000003_0000009_v0000044",
            "delta_12345678_12345678_0000",
        ] {
            assert_eq!(AcidFolder::parse(name).unwrap().to_string(), name);
        }
        for name in
            ["base_", "base_7", "base_0000007_vx", "delta_3", "delta_9_3", "delta_1_1_0_0", "day=base_1", "000000_0"]
        {
            assert_eq!(AcidFolder::parse(name), None, "{name}");
        }
    }

    #[test]
    fn a_path_splits_at_the_tables_own_depth() {
        let path = DataPath::parse("a=1/b=base_1/delta_0000002_0000002_0000/HIVE_UNION_SUBDIR_1/000000_0", 2).unwrap();
        assert_eq!(
            (path.partition, path.folder.last, path.file),
            ("a=1/b=base_1", WriteId(2), "HIVE_UNION_SUBDIR_1/000000_0")
        );
        assert_eq!(DataPath::parse("base_0000001/bucket_0", 0).unwrap().partition, "");
        assert_eq!(DataPath::parse("base_0000001/bucket_0", 1), None);
    }
}
