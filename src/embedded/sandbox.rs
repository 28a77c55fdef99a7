//! Two embedded warehouses and a broker on loopback, with a configuration that joins them.

use std::error::Error;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hivereplay_events::TableName;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;

use super::reader::{self, Reading};
use super::writer::Writer;
use super::{MemoryMetastore, Server};
use crate::clock::SystemClock;
use crate::metastore::Metastore;
use crate::storage::{ClusterStorage, Location};

pub const TOPIC: &str = "hive-events";

/// An in-memory metastore behind real Thrift, over a local folder.
pub struct Warehouse {
    pub memory: Arc<MemoryMetastore>,
    pub server: Server,
    /// It goes to the metastore directly, and so works while the server is down.
    pub writer: Writer,
}

impl Warehouse {
    pub async fn start(name: &str, folder: &Path) -> Result<Self, Box<dyn Error>> {
        let root = Location::parse(&format!("file:{}", folder.join(name).display()))?;
        let storage = Arc::new(ClusterStorage::new(name, None));
        let memory = Arc::new(MemoryMetastore::new(root.clone(), storage.clone(), Arc::new(SystemClock)));
        let writer = Writer { metastore: Metastore::new(name, memory.clone()), storage, root };
        Ok(Self { server: Server::start(memory.clone()).await?, memory, writer })
    }

    pub async fn read(&self, table: &TableName) -> crate::error::Result<Reading> {
        reader::read(&self.writer.metastore, &*self.writer.storage, table).await
    }
}

/// All of it, files included, is gone when it is dropped.
pub struct Sandbox {
    pub source: Warehouse,
    pub target: Warehouse,
    pub kafka: MockCluster<'static, DefaultProducerContext>,
    folder: tempfile::TempDir,
}

impl Sandbox {
    pub async fn start() -> Result<Self, Box<dyn Error>> {
        let folder = tempfile::Builder::new().prefix("hivereplay-").tempdir()?;
        let (source, target) =
            (Warehouse::start("primary", folder.path()).await?, Warehouse::start("dr", folder.path()).await?);
        let kafka = MockCluster::new(1)?;
        kafka.create_topic(TOPIC, 1, 1)?;
        Ok(Self { source, target, kafka, folder })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A configuration with one policy, `sales`, for the database of that name.
    pub fn configuration(&self, listen: SocketAddr) -> String {
        let state_dir = toml::Value::from(self.path("state").display().to_string());
        let (source, target, brokers) =
            (self.source.server.address, self.target.server.address, self.kafka.bootstrap_servers());
        format!(
            r#"state_dir = {state_dir}
listen = "{listen}"

[clusters.primary]
metastore = ["thrift://{source}"]

[clusters.primary.events]
brokers = ["{brokers}"]
topic = "{TOPIC}"
relay = true

[clusters.dr]
metastore = ["thrift://{target}"]

[[policies]]
name = "sales"
source = "primary"
target = "dr"
databases = [{{ name = "sales" }}]
"#
        )
    }
}
