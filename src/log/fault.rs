//! What can go wrong on a disk, sorted by what has to happen next.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::error::{ApiError, ErrorCode};

pub type Result<T, E = Fault> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("the partition's log was deleted")]
    Deleted,
    #[error("{0}")]
    Offline(String),
    #[error("{path:?}: {error}")]
    Io { path: PathBuf, error: io::Error },
    /// The system may have dropped the pages, so that a second sync would succeed without them.
    #[error("syncing {path:?} failed: {error}")]
    Sync { path: PathBuf, error: io::Error },
    #[error("{path:?} is damaged at byte {position}: {reason}")]
    Damaged { path: PathBuf, position: u64, reason: String },
}

impl Fault {
    pub fn damaged(path: &Path, position: u64, reason: impl Display) -> Self {
        Self::Damaged { path: path.to_owned(), position, reason: reason.to_string() }
    }

    pub fn is_disk_full(&self) -> bool {
        matches!(self.kind(), Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
    }

    pub fn is_not_found(&self) -> bool {
        self.kind() == Some(ErrorKind::NotFound)
    }

    pub fn is_bad_name(&self) -> bool {
        self.kind() == Some(ErrorKind::InvalidFilename)
    }

    /// Whether the same call may be made again, and believed.
    pub fn is_passing(&self) -> bool {
        self.is_disk_full() || matches!(self, Self::Io { error, .. } if lacks_descriptors(error))
    }

    /// For a step that cannot be left undone: makes sure that the fault is not taken as passing.
    pub fn for_good(self) -> Self {
        match self {
            Self::Io { path, error } => {
                Self::Io { path, error: io::Error::other(error.to_string()) }
            }
            other => other,
        }
    }

    fn kind(&self) -> Option<ErrorKind> {
        match self {
            Self::Io { error, .. } => Some(error.kind()),
            _ => None,
        }
    }
}

/// `ENFILE` or `EMFILE`, for which the standard library has no kind.
pub fn lacks_descriptors(error: &io::Error) -> bool {
    cfg!(unix) && matches!(error.raw_os_error(), Some(23 | 24))
}

impl From<Fault> for ApiError {
    fn from(fault: Fault) -> Self {
        let code = match fault {
            Fault::Deleted => ErrorCode::NotLeaderOrFollower,
            _ => ErrorCode::KafkaStorageError,
        };
        Self::new(code, fault.to_string())
    }
}

/// Names the file that a disk call failed on.
pub trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
    fn syncing(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|error| Fault::Io { path: path.to_owned(), error })
    }

    fn syncing(self, path: &Path) -> Result<T> {
        match self {
            // Syncing a directory opens it first, and then nothing was attempted.
            Err(error) if !lacks_descriptors(&error) => {
                Err(Fault::Sync { path: path.to_owned(), error })
            }
            other => other.at(path),
        }
    }
}

/// Turns the faults that `expected` accepts into `None`.
pub fn allow<T>(result: Result<T>, expected: fn(&Fault) -> bool) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(fault) if expected(&fault) => Ok(None),
        Err(fault) => Err(fault),
    }
}

pub fn unless_deleted<T>(result: Result<T>) -> Result<Option<T>> {
    allow(result, |fault| matches!(fault, Fault::Deleted))
}
