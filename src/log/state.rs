//! A small durable map.

use std::io;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use super::db::Db;
use super::{Edit, StateDir, StateStore};
use crate::error::Result;

pub struct SledStore {
    directory: Arc<StateDir>,
    db: Arc<Mutex<Db>>,
}

impl SledStore {
    pub fn of_policy(directory: &Arc<StateDir>, policy: &str) -> Self {
        Self::new(directory, "replay", policy)
    }

    pub fn of_source(directory: &Arc<StateDir>, cluster: &str) -> Self {
        Self::new(directory, "sources", cluster)
    }

    fn new(directory: &Arc<StateDir>, kind: &str, name: &str) -> Self {
        Self { directory: directory.clone(), db: Arc::new(Mutex::new(Db::new(directory.folder(kind, name)))) }
    }

    async fn with<T: Send + 'static>(&self, work: impl FnOnce(&mut Db) -> io::Result<T> + Send + 'static) -> Result<T> {
        let db = self.db.clone();
        crate::blocking(move || work(&mut db.lock().unwrap())).await.map_err(|error| self.directory.failure(error))
    }
}

#[async_trait]
impl StateStore for SledStore {
    async fn load(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        // No byte of UTF-8 is 0xFF.
        let keys = prefix.as_bytes().to_vec()..[prefix.as_bytes(), &[0xFF]].concat();
        let entries = self.with(move |db| db.scan(keys, usize::MAX)).await?;
        Ok(entries.into_iter().map(|(key, value)| (String::from_utf8_lossy(&key).into_owned(), value)).collect())
    }

    async fn save(&self, edits: Vec<Edit>) -> Result<()> {
        let edits: Vec<_> = edits.into_iter().map(|(key, value)| (key.into_bytes(), value)).collect();
        self.with(move |db| db.commit(&[], &edits)).await
    }
}
