//! What went wrong with a SQLite store, in words that name the cause.

use std::io::{self, ErrorKind};

use rusqlite::ErrorCode;

use crate::error::Error;

/// An error, before it is told which store it is about.
pub enum Failure {
    Locked,
    Passing(String),
    Lasting(String),
}

impl Failure {
    pub fn refused(cause: impl Into<String>) -> Failure {
        Failure::Lasting(cause.into())
    }

    pub fn explain(self, label: &str) -> Error {
        match self {
            Failure::Locked => {
                Error::Busy(format!("store {label}: it is locked by another connection"))
            }
            Failure::Passing(cause) => Error::Unavailable(format!("store {label}: {cause}")),
            Failure::Lasting(cause) => Error::Unusable(format!("store {label}: {cause}")),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        match error.kind() {
            ErrorKind::WouldBlock => Failure::Locked,
            _ => Failure::Passing(error.to_string()),
        }
    }
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Failure {
        use ErrorCode::*;
        match error.sqlite_error_code() {
            Some(DatabaseBusy | DatabaseLocked | FileLockingProtocolFailed) => Failure::Locked,
            Some(ReadOnly | PermissionDenied) => Failure::Passing(
                "permission denied: it, or its folder, is read-only for this user".into(),
            ),
            Some(DiskFull | SystemIoFailure | CannotOpen | OutOfMemory) => {
                Failure::Passing(error.to_string())
            }
            Some(NotADatabase) => {
                Failure::refused("it is not a zenzip store, nor any SQLite database")
            }
            Some(DatabaseCorrupt) => {
                Failure::refused(format!("it is damaged or truncated: {error}"))
            }
            _ => Failure::refused(format!("SQLite refused a statement: {error}")),
        }
    }
}
