//! HDFS, through its own RPC and data-transfer protocols.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use futures::{TryStreamExt, stream};
use hdfs_native::file::FileWriter;
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};
use tokio::time::{sleep, timeout};

use super::{Chunks, Entry, Location, ReadStorage, Storage};
use crate::error::{ErrorKind, Result, Service, ServiceError};

/// The client sets no limit of its own on a call to the NameNode.
const CALL_TIMEOUT: Duration = Duration::from_secs(120);
/// Longer than closing a file takes when the first try succeeds.
const CLOSE_PATIENCE: Duration = Duration::from_millis(40);

pub struct Hdfs {
    service: Service,
    conf_dir: Option<String>,
    by_authority: Mutex<BTreeMap<String, Client>>,
}

impl Hdfs {
    pub fn new(service: Service, conf_dir: Option<&Path>) -> Self {
        Self { service, conf_dir: conf_dir.map(|folder| folder.display().to_string()), by_authority: Mutex::default() }
    }

    fn client(&self, location: &Location) -> Result<Client> {
        let mut clients = self.by_authority.lock().unwrap();
        if let Some(client) = clients.get(location.authority()) {
            return Ok(client.clone());
        }
        let mut builder = ClientBuilder::new().with_url(format!("hdfs://{}", location.authority()));
        // By default the client tries for minutes before it says that the NameNodes are down. Our callers try again anyway.
        builder = builder.with_config([("dfs.client.failover.max.attempts", "2")]);
        if let Some(folder) = &self.conf_dir {
            builder = builder.with_config_dir(folder);
        }
        let client = builder.build().map_err(|error| {
            self.service.unreachable(format!("cannot use {}: {error}; check `hadoop_conf_dir`", location.root()))
        })?;
        clients.insert(location.authority().to_owned(), client.clone());
        Ok(client)
    }

    async fn call<T>(
        &self,
        action: &str,
        at: &Location,
        call: impl Future<Output = hdfs_native::Result<T>>,
    ) -> Result<T> {
        let Ok(outcome) = timeout(CALL_TIMEOUT, call).await else {
            // The connection may hang for good, so the next call gets a new one.
            self.by_authority.lock().unwrap().remove(at.authority());
            return Err(self.service.unreachable(format!("cannot {action} {at}: no answer in {CALL_TIMEOUT:?}")));
        };
        outcome.map_err(|error| failure(&self.service, action, at, &error))
    }
}

fn failure(service: &Service, action: &str, location: &Location, error: &HdfsError) -> ServiceError {
    let kind = match error {
        HdfsError::FileNotFound(_) => ErrorKind::NotFound,
        HdfsError::AlreadyExists(_) => ErrorKind::AlreadyExists,
        HdfsError::PermissionDenied(_)
        | HdfsError::ChecksumError
        | HdfsError::InvalidPath(_)
        | HdfsError::IsADirectoryError(_)
        | HdfsError::UnsupportedFeature(_)
        | HdfsError::UnsupportedErasureCodingPolicy(_) => ErrorKind::Refused,
        HdfsError::RPCError(class, _) if class.contains("Quota") || class.contains("ParentNotDirectory") => {
            ErrorKind::Refused
        }
        _ => ErrorKind::Unreachable,
    };
    // The NameNode's stack trace follows the first line.
    let text = error.to_string();
    service.error(kind, format!("cannot {action} {location}: {}", text.lines().next().unwrap_or_default()))
}

#[async_trait]
impl ReadStorage for Hdfs {
    async fn list(&self, folder: &Location) -> Result<Vec<Entry>> {
        let statuses = self.call("list", folder, self.client(folder)?.list_status(folder.path(), false)).await?;
        let entry = |status: hdfs_native::client::FileStatus| Entry {
            name: status.path.rsplit('/').next().unwrap_or_default().to_owned(),
            length: (!status.isdir).then_some(status.length as u64),
        };
        Ok(statuses.into_iter().map(entry).collect())
    }

    async fn read(&self, file: &Location) -> Result<Chunks> {
        let reader = self.call("read", file, self.client(file)?.read(file.path())).await?;
        if reader.file_length() == 0 {
            return Ok(Box::pin(stream::empty()));
        }
        let (service, file) = (self.service.clone(), file.clone());
        let chunks = reader.read_range_stream(0, reader.file_length());
        // The NameNode has just answered, so this is a fault of the file's blocks, not an outage.
        let unreadable =
            move |error| ServiceError { kind: ErrorKind::Refused, ..failure(&service, "read", &file, &error) };
        Ok(Box::pin(chunks.map_err(unreadable)))
    }
}

#[async_trait]
impl Storage for Hdfs {
    async fn write(&self, file: &Location, mut content: Chunks) -> Result<()> {
        let client = self.client(file)?;
        let mut writer =
            self.call("create", file, client.create(file.path(), WriteOptions::default().overwrite(true))).await?;
        let mut length = 0;
        while let Some(chunk) = content.try_next().await? {
            length += self.call("write", file, writer.write_bytes(chunk)).await?;
        }
        self.call("close", file, close(&client, &mut writer, file.path(), length)).await
    }

    async fn rename(&self, from: &Location, to: &Location) -> Result<()> {
        self.call("rename", from, self.client(from)?.rename(from.path(), to.path(), false)).await
    }

    async fn remove(&self, folder: &Location) -> Result<()> {
        self.call("remove", folder, self.client(folder)?.delete(folder.path(), true)).await.map(drop)
    }
}

/// Closes a file without the half second that the client sleeps whenever it outruns the DataNode's report.
///
/// Once the NameNode knows the full length, the last block is committed, and asking again needs nothing of the first try.
async fn close(client: &Client, writer: &mut FileWriter, path: &str, length: usize) -> hdfs_native::Result<()> {
    let (mut patience, mut asked_before) = (CLOSE_PATIENCE, false);
    loop {
        let committed = async {
            loop {
                sleep(patience).await;
                patience = (patience * 2).min(Duration::from_secs(2));
                if client.get_file_info(path).await?.length == length {
                    return Ok::<_, HdfsError>(());
                }
            }
        };
        tokio::select! {
            biased;
            closed = writer.close() => return match closed {
                // A try that was given up may have closed the file after all, and then our lease is gone.
                Err(_) if asked_before && client.recover_lease(path).await? => Ok(()),
                closed => closed,
            },
            outcome = committed => outcome?,
        }
        asked_before = true;
    }
}
