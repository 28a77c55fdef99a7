//! A sled database, used in the one way that survives a power cut. `docs/architecture.md` gives the reasons.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use crate::storage::sync_parent;

/// Larger values end up in blob files, which sled never syncs.
const CHUNK_BYTES: usize = 4 << 10;
const CACHE_BYTES: u64 = 4 << 20;

/// Opens on first use, and again after any error: sled does not recover from one, and shows the failed write.
pub struct Db {
    folder: PathBuf,
    open: Option<Open>,
}

struct Open {
    tree: sled::Db,
    file: File,
}

/// No key may be another key followed by a zero byte.
pub type Key = Vec<u8>;

impl Db {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, open: None }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Frees the cache.
    pub fn close(&mut self) {
        self.open = None;
    }

    pub fn bytes_on_disk(&self) -> u64 {
        self.folder.join("db").metadata().map_or(0, |file| file.len())
    }

    /// Entries in key order, until they hold `max_bytes`.
    pub fn scan(&mut self, keys: Range<Key>, max_bytes: usize) -> io::Result<Vec<(Key, Vec<u8>)>> {
        self.with(|open| {
            let (mut entries, mut bytes) = (Vec::<(Key, Vec<u8>)>::new(), 0);
            for chunk in open.tree.range(keys) {
                let (chunk_key, chunk) = chunk?;
                let key = &chunk_key[..chunk_key.len().saturating_sub(size_of::<u32>())];
                match entries.last_mut() {
                    Some((last, value)) if last == key => value.extend_from_slice(&chunk),
                    _ if bytes >= max_bytes => break,
                    _ => entries.push((key.to_vec(), chunk.to_vec())),
                }
                bytes += chunk.len();
            }
            Ok(entries)
        })
    }

    pub fn get(&mut self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        Ok(self.scan(chunks_of(key), usize::MAX)?.pop().map(|(_, value)| value))
    }

    /// Adds entries under unused keys, and replaces or removes others, in one durable step.
    pub fn commit(&mut self, additions: &[(Key, Vec<u8>)], edits: &[(Key, Option<Vec<u8>>)]) -> io::Result<()> {
        self.with(|open| {
            let mut batch = sled::Batch::default();
            for (key, _) in edits {
                open.tree.range(chunks_of(key)).keys().try_for_each(|old| old.map(|old| batch.remove(old)))?;
            }
            let replacements = edits.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
            for (key, value) in additions.iter().map(|(key, value)| (key, value)).chain(replacements) {
                for (number, chunk) in (0_u32..).zip(value.chunks(CHUNK_BYTES)) {
                    batch.insert([key.as_slice(), &number.to_be_bytes()].concat(), chunk);
                }
            }
            open.tree.apply_batch(batch)?;
            open.tree.flush()?;
            // sled's flush only starts the write-out.
            open.file.sync_data()
        })
    }

    fn with<T>(&mut self, work: impl FnOnce(&Open) -> io::Result<T>) -> io::Result<T> {
        let (folder, open) = (&self.folder, self.open.take());
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let open = open.map_or_else(|| Open::new(folder), Ok)?;
            work(&open).map(|value| (value, open))
        }));
        // sled panics on some kinds of damage.
        let (value, open) = outcome
            .unwrap_or_else(|_| Err(io::Error::other("it is damaged")))
            .map_err(|error| io::Error::new(error.kind(), format!("cannot use {}: {error}", folder.display())))?;
        self.open = Some(open);
        Ok(value)
    }
}

impl Open {
    fn new(folder: &Path) -> io::Result<Self> {
        let created = !folder.exists();
        let tree = sled::Config::new().path(folder).cache_capacity(CACHE_BYTES).open()?;
        if created {
            let conf = folder.join("conf");
            File::open(&conf)?.sync_all()?;
            // Up to the state directory: it holds the kind, the name and perhaps a segment.
            conf.ancestors().take(4).try_for_each(sync_parent)?;
        }
        Ok(Self { tree, file: File::open(folder.join("db"))? })
    }
}

fn chunks_of(key: &[u8]) -> Range<Key> {
    [key, &[0]].concat()..[key, &[1]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_values_make_no_blob_and_shrink_cleanly() {
        let folder = tempfile::tempdir().unwrap();
        let mut db = Db::new(folder.path().join("store"));
        let large: Vec<u8> = (0..3_000_000).map(|_| fastrand::u8(..)).collect();
        db.commit(&[(b"ab".to_vec(), large.clone())], &[(b"a".to_vec(), Some(large.clone()))]).unwrap();
        assert_eq!(db.get(b"a").unwrap().as_ref(), Some(&large));

        db.commit(&[], &[(b"a".to_vec(), Some(b"small".to_vec()))]).unwrap();
        assert_eq!(db.get(b"a").unwrap().unwrap(), b"small");
        assert_eq!(db.get(b"ab").unwrap(), Some(large));
        assert_eq!(std::fs::read_dir(db.folder().join("blobs")).unwrap().count(), 0);
    }
}
