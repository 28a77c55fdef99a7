//! The state directory: its layout, its lock and its reserve of disk space.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::error::{Result, Service, ServiceError};

/// Two of sled's file segments for a few databases.
const BALLAST_BYTES: usize = 8 << 20;

/// Held by one process at a time.
pub struct StateDir {
    path: PathBuf,
    service: Service,
    _lock: File,
}

impl StateDir {
    pub fn open(path: &Path) -> Result<Self> {
        let service = Service::new("state directory", &path.display().to_string());
        let unusable =
            |error| service.refused(format!("{error}; make it writable for this user, or change `state_dir`"));
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(unusable)?;
        let lock = File::options().create(true).append(true).open(path.join("lock")).map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => return Err(unusable(error)),
            Err(TryLockError::WouldBlock) => {
                return Err(service.refused("another hivereplay is using it; stop that one, or change `state_dir`"));
            }
        }
        let ballast = path.join("ballast");
        if ballast.metadata().map_or(0, |file| file.len()) < BALLAST_BYTES as u64
            && fs::write(&ballast, vec![0; BALLAST_BYTES]).is_err()
        {
            // The disk is full already, and the databases need what little there is.
            fs::remove_file(&ballast).ok();
        }
        Ok(Self { path: path.to_owned(), service, _lock: lock })
    }

    /// For a command that only reads. sled writes even then, and files left by another user would lock the daemon out.
    pub fn open_existing(path: &Path) -> Result<Self> {
        let service = Service::new("state directory", &path.display().to_string());
        let owner = |path: &Path| path.metadata().map(|metadata| metadata.uid());
        match (owner(&path.join("lock")), owner(Path::new("/proc/self"))) {
            (Err(error), _) => {
                Err(service.refused(format!("{error}; the daemon is not running, and has left no log here")))
            }
            (Ok(theirs), Ok(ours)) if theirs != ours => {
                Err(service.refused("it is another user's; run this as that user, or start the daemon"))
            }
            _ => Self::open(path),
        }
    }

    pub(super) fn folder(&self, kind: &str, name: &str) -> PathBuf {
        self.path.join(kind).join(name)
    }

    /// On a full disk sled cannot even reopen, so a failure that says so gives up the reserve.
    pub(super) fn failure(&self, error: io::Error) -> ServiceError {
        if error.kind() == io::ErrorKind::StorageFull {
            fs::remove_file(self.path.join("ballast")).ok();
        }
        self.service.unreachable(error)
    }

    pub fn service(&self) -> &Service {
        &self.service
    }

    /// The secret that opens the API to other hosts. It is made on first use.
    pub fn token(&self) -> Result<String> {
        if let Some(token) = Self::read_token(&self.path) {
            return Ok(token);
        }
        let token = uuid::Uuid::new_v4().simple().to_string();
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(self.path.join("token"));
        file.and_then(|mut file| writeln!(file, "{token}")).map_err(|error| self.failure(error))?;
        Ok(token)
    }

    pub fn read_token(state_dir: &Path) -> Option<String> {
        Some(fs::read_to_string(state_dir.join("token")).ok()?.trim().to_owned()).filter(|token| !token.is_empty())
    }
}
