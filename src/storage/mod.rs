//! A cluster's files. The source is only ever held as a [`ReadStorage`], so nothing can write to it.

mod hdfs;
mod local;
mod location;
pub mod walk;

use std::path::Path;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;

use crate::error::{Result, Service};
pub(crate) use local::sync_parent;
pub use location::Location;

pub type Chunks = BoxStream<'static, Result<Bytes>>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    /// `None` for a folder.
    pub length: Option<u64>,
}

/// What is absent gives [`crate::error::ErrorKind::NotFound`], and nothing else does.
#[async_trait]
pub trait ReadStorage: Send + Sync {
    async fn list(&self, folder: &Location) -> Result<Vec<Entry>>;

    /// The stream fails rather than end early.
    async fn read(&self, file: &Location) -> Result<Chunks>;
}

#[async_trait]
pub trait Storage: ReadStorage {
    /// Creates or replaces a file, and its folders. A failure may leave it shorter than it should be.
    async fn write(&self, file: &Location, content: Chunks) -> Result<()>;

    /// Renames a folder to a name that is free.
    async fn rename(&self, from: &Location, to: &Location) -> Result<()>;

    /// Removes a folder and all in it, if it exists.
    async fn remove(&self, folder: &Location) -> Result<()>;
}

pub fn single_chunk(content: impl Into<Bytes>) -> Chunks {
    Box::pin(futures::stream::iter([Ok(content.into())]))
}

/// Whether [`ClusterStorage`] can reach locations of this kind.
pub fn is_supported(location: &Location) -> bool {
    matches!(location.scheme(), "hdfs" | "file")
}

/// Every store of one cluster, chosen by a location's scheme.
pub struct ClusterStorage {
    service: Service,
    hdfs: hdfs::Hdfs,
    local: local::Local,
}

impl ClusterStorage {
    pub fn new(cluster: &str, hadoop_conf_dir: Option<&Path>) -> Self {
        let service = Service::new("storage", cluster);
        Self {
            hdfs: hdfs::Hdfs::new(service.clone(), hadoop_conf_dir),
            local: local::Local::new(service.clone()),
            service,
        }
    }

    fn store(&self, location: &Location) -> Result<&dyn Storage> {
        match location.scheme() {
            "hdfs" => Ok(&self.hdfs),
            "file" => Ok(&self.local),
            _ => Err(self.service.refused(format!("{location} is on neither HDFS nor a mounted file system"))),
        }
    }
}

#[async_trait]
impl ReadStorage for ClusterStorage {
    async fn list(&self, folder: &Location) -> Result<Vec<Entry>> {
        self.store(folder)?.list(folder).await
    }

    async fn read(&self, file: &Location) -> Result<Chunks> {
        self.store(file)?.read(file).await
    }
}

#[async_trait]
impl Storage for ClusterStorage {
    async fn write(&self, file: &Location, content: Chunks) -> Result<()> {
        self.store(file)?.write(file, content).await
    }

    async fn rename(&self, from: &Location, to: &Location) -> Result<()> {
        self.store(from)?.rename(from, to).await
    }

    async fn remove(&self, folder: &Location) -> Result<()> {
        self.store(folder)?.remove(folder).await
    }
}
