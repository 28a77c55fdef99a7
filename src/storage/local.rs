//! Local and mounted file systems.

use std::io;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use futures::TryStreamExt;
use tokio::fs;
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use super::{Chunks, Entry, Location, ReadStorage, Storage};
use crate::error::{ErrorKind, Result, Service, ServiceError, Tolerate};

const CHUNK_BYTES: usize = 256 << 10;

pub struct Local {
    service: Service,
}

impl Local {
    pub fn new(service: Service) -> Self {
        Self { service }
    }

    fn failure(&self, action: &str, location: &Location) -> impl Fn(io::Error) -> ServiceError + use<> {
        let (service, context) = (self.service.clone(), format!("cannot {action} {location}"));
        move |error| {
            use io::ErrorKind::*;
            let kind = match error.kind() {
                NotFound => ErrorKind::NotFound,
                PermissionDenied | NotADirectory | IsADirectory | AlreadyExists | InvalidFilename | QuotaExceeded => {
                    ErrorKind::Refused
                }
                _ => ErrorKind::Unreachable,
            };
            service.error(kind, format!("{context}: {error}"))
        }
    }
}

#[async_trait]
impl ReadStorage for Local {
    async fn list(&self, folder: &Location) -> Result<Vec<Entry>> {
        let path = PathBuf::from(folder.path());
        crate::blocking(move || list(&path)).await.map_err(self.failure("list", folder))
    }

    async fn read(&self, file: &Location) -> Result<Chunks> {
        let failure = self.failure("read", file);
        let opened = fs::File::open(file.path()).await.map_err(&failure)?;
        // It could be opened, so this is a fault of the file, not an outage.
        let unreadable = move |error| ServiceError { kind: ErrorKind::Refused, ..failure(error) };
        Ok(Box::pin(ReaderStream::with_capacity(opened, CHUNK_BYTES).map_err(unreadable)))
    }
}

#[async_trait]
impl Storage for Local {
    async fn write(&self, file: &Location, mut content: Chunks) -> Result<()> {
        let failure = self.failure("write", file);
        let path = PathBuf::from(file.path());
        let mut output = fs::File::from_std(crate::blocking(move || create(&path)).await.map_err(&failure)?);
        while let Some(chunk) = content.try_next().await? {
            output.write_all(&chunk).await.map_err(&failure)?;
        }
        output.flush().await.map_err(&failure)?;
        output.sync_all().await.map_err(&failure)
    }

    async fn rename(&self, from: &Location, to: &Location) -> Result<()> {
        let (old, new) = (PathBuf::from(from.path()), PathBuf::from(to.path()));
        let rename = move || std::fs::rename(old, &new).and_then(|()| sync_parent(&new));
        crate::blocking(rename).await.map_err(self.failure("rename", from))
    }

    async fn remove(&self, folder: &Location) -> Result<()> {
        let removed = fs::remove_dir_all(folder.path()).await.map_err(self.failure("remove", folder));
        removed.tolerate(ErrorKind::NotFound).map(drop)
    }
}

fn list(folder: &Path) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        let metadata = match std::fs::metadata(entry.path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            other => other?,
        };
        let name =
            entry.file_name().into_string().map_err(|name| io::Error::other(format!("{name:?} is not UTF-8")))?;
        entries.push(Entry { name, length: (!metadata.is_dir()).then_some(metadata.len()) });
    }
    Ok(entries)
}

/// Creates a file whose name, and the names of the folders above it, will outlast a power cut.
fn create(path: &Path) -> io::Result<std::fs::File> {
    let missing = path.ancestors().skip(1).take_while(|folder| !folder.exists()).count();
    std::fs::create_dir_all(path.parent().unwrap_or(path))?;
    // Never through an old name: it might be a link to a file that is not ours.
    match std::fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let file = std::fs::File::create_new(path)?;
    path.ancestors().take(missing + 1).try_for_each(sync_parent)?;
    Ok(file)
}

pub fn sync_parent(path: &Path) -> io::Result<()> {
    std::fs::File::open(path.parent().unwrap_or(path))?.sync_all()
}
