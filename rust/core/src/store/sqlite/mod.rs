//! The store in a SQLite file, or in memory.

mod fork;
mod open;
mod txn;

use std::fs::OpenOptions;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode};

use self::fork::Slot;
use self::open::{Checks, Mark, Open, format_of, log_of};
use self::txn::{Spellings, Transaction};
use super::{Access, FORMAT, Role, Store, Txn, wrong_format};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::os;

/// How long one call waits for the write lock. Callers have other duties, and try again.
const LOCK_WAIT: Duration = Duration::from_millis(50);
/// Lengths of the log, in 4 KiB pages, at which it is folded into the file.
const FOLD_WHEN_IDLE: i32 = 1_000;
const FOLD_REGARDLESS: i32 = 12_000;

#[derive(Clone, Default)]
pub struct Memory(Arc<Slot>);

pub struct Sqlite {
    slot: Arc<Slot>,
    path: Option<PathBuf>,
    label: String,
    checks: Checks,
    clock: Arc<Clock>,
    spellings: Spellings,
    /// How the database stood when this last touched it, and how often it has been found otherwise.
    mark: Option<Mark>,
    epoch: u64,
    reported_epoch: u64,
    /// As of `mark`.
    format: i64,
}

impl Sqlite {
    pub fn in_memory(memory: &Memory, role: Role, clock: Arc<Clock>) -> Sqlite {
        Sqlite::new(memory.0.clone(), None, role, clock)
    }

    pub fn in_file(path: &Path, role: Role, clock: Arc<Clock>) -> Sqlite {
        Sqlite::new(Arc::new(Slot::closed_at_fork()), Some(path.into()), role, clock)
    }

    fn new(slot: Arc<Slot>, path: Option<PathBuf>, role: Role, clock: Arc<Clock>) -> Sqlite {
        Sqlite {
            slot,
            label: path.as_ref().map_or(":memory:".into(), |path| path.display().to_string()),
            path,
            checks: Checks {
                may_create: role.may_create(),
                verify: matches!(role, Role::Engine { .. }),
            },
            clock,
            spellings: Spellings::default(),
            mark: None,
            epoch: 0,
            reported_epoch: 0,
            format: 0,
        }
    }

    fn with_open<T>(
        &mut self,
        work: impl FnOnce(&mut Sqlite, &mut Open) -> Result<T>,
    ) -> Result<T> {
        self.slot.clone().with(|slot| {
            let open = match slot {
                Some(open) => open,
                None => {
                    let opened = match &self.path {
                        Some(path) => Open::file(path, self.checks, self.clock.clone()),
                        None => Open::memory(self.clock.clone()),
                    };
                    slot.insert(opened.map_err(|failure| failure.explain(&self.label))?)
                }
            };
            // If the file is gone after a fork, an empty one in its place would hide the loss.
            self.checks = Checks { may_create: false, verify: false };
            work(self, open)
        })
    }

    fn execute(&self, connection: &Connection, sql: &str) -> Result<()> {
        let run = || connection.prepare_cached(sql)?.raw_query().next().map(drop);
        run().map_err(|error| Failure::from(error).explain(&self.label))
    }

    fn notice_other_writers(&mut self, open: &Open) -> Result<()> {
        let mark = open.mark().map_err(|failure| failure.explain(&self.label))?;
        if self.mark != Some(mark) {
            self.format = format_of(&open.connection).map_err(|it| it.explain(&self.label))?;
            (self.mark, self.epoch) = (Some(mark), self.epoch + 1);
        }
        Ok(())
    }

    /// Notices other writers, one of which may have changed the format.
    fn check_format(&mut self, open: &Open) -> Result<()> {
        self.notice_other_writers(open)?;
        match self.format {
            FORMAT => Ok(()),
            other => Err(Failure::refused(wrong_format(other)).explain(&self.label)),
        }
    }

    /// Most commits stop at the operating system, which survives any crash of a process.
    fn flush_log(&self) -> Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let flushed =
            OpenOptions::new().write(true).open(log_of(path)).and_then(|log| log.sync_data());
        flushed.map_err(|error| {
            Failure::Passing(format!("it could not be flushed: {error}")).explain(&self.label)
        })
    }
}

impl Drop for Sqlite {
    /// The last connection to close folds the log into the file, so that the file alone is whole.
    /// One that shared its locks with another in this process cannot, so a fresh one does it.
    fn drop(&mut self) {
        let Some(path) = &self.path else { return };
        self.slot.with(|open| {
            if open.take().is_some() && log_of(path).exists() {
                drop(Open::file(path, self.checks, self.clock.clone()));
            }
        });
    }
}

/// Undoes a transaction that was left open, by an error or by a panic.
struct Rollback<'a>(&'a Connection);

impl Drop for Rollback<'_> {
    fn drop(&mut self) {
        if !self.0.is_autocommit() {
            let _ = self.0.execute_batch("ROLLBACK");
        }
    }
}

impl Store for Sqlite {
    fn format(&mut self) -> Result<i64> {
        self.with_open(|store, open| store.notice_other_writers(open).map(|()| store.format))
    }

    fn transact(
        &mut self,
        access: Access,
        work: &mut dyn FnMut(&mut dyn Txn) -> Result<()>,
    ) -> Result<()> {
        let begin = match access {
            Access::ReadOnce => None,
            Access::Read => Some("BEGIN"),
            Access::Write | Access::WriteOnce | Access::Upgrade => Some("BEGIN IMMEDIATE"),
        };
        let (asked, mut begun) = (Instant::now(), false);
        loop {
            let result = self.with_open(|store, open| {
                let connection = &open.connection;
                let _rollback = Rollback(connection);
                begin.map_or(Ok(()), |begin| store.execute(connection, begin))?;
                begun = true;
                let writes = matches!(access, Access::Write | Access::WriteOnce);
                match access {
                    Access::Upgrade => store.mark = None,
                    _ => store.check_format(open)?,
                }
                let (label, spellings, epoch) = (&store.label, &mut store.spellings, store.epoch);
                let mut txn = Transaction { connection, label, spellings, epoch, durable: false };
                work(&mut txn)?;
                let durable = txn.durable;
                begin.map_or(Ok(()), |_| store.execute(connection, "COMMIT"))?;
                if let Some(mark) = store.mark.as_mut().filter(|_| writes) {
                    mark.own_changes = connection.total_changes();
                }
                if durable { store.flush_log() } else { Ok(()) }
            });
            // SQLite's own waiting is coarse, and would hold up a fork.
            match result {
                Err(Error::Busy(_)) if !begun && asked.elapsed() < LOCK_WAIT => {
                    std::thread::sleep(Duration::from_micros(50) + asked.elapsed() / 16);
                }
                result => return result,
            }
        }
    }

    fn changed(&mut self) -> Result<bool> {
        self.with_open(|store, open| store.check_format(open))?;
        Ok(std::mem::replace(&mut self.reported_epoch, self.epoch) != self.epoch)
    }

    fn tidy(&mut self, idle: bool) {
        self.slot.with(|open| {
            let Some(Open { connection, log_pages, .. }) = open else { return };
            let checkpoint = match log_pages.load(Relaxed) {
                // Under constant writes, only one that holds off writers lets the log start over.
                FOLD_REGARDLESS.. => "PRAGMA wal_checkpoint(RESTART)",
                FOLD_WHEN_IDLE.. if idle => "PRAGMA wal_checkpoint(PASSIVE)",
                _ => return,
            };
            // If it fails, the next commit measures the log again.
            log_pages.store(0, Relaxed);
            let _ = self.execute(connection, checkpoint);
        });
    }

    fn is_remote(&self) -> bool {
        false
    }

    fn back_up(&mut self, to: &Path) -> Result<()> {
        let refuse = |cause: String| Error::Unusable(format!("backup {}: {cause}", to.display()));
        let target = to.to_str().ok_or_else(|| refuse("the path is not valid Unicode".into()))?;
        self.with_open(|_, open| {
            let file = os::create_private(to).map_err(|error| refuse(error.to_string()))?;
            let copied = open
                .connection
                .execute("VACUUM INTO ?1", [target])
                .map_err(|error| error.to_string());
            copied.and_then(|_| file.sync_all().map_err(|error| error.to_string())).map_err(
                |cause| {
                    let _ = std::fs::remove_file(to);
                    refuse(cause)
                },
            )
        })
    }
}

/// An error, before it is told which store it is about.
enum Failure {
    Locked,
    Passing(String),
    Lasting(String),
}

impl Failure {
    fn refused(cause: impl Into<String>) -> Failure {
        Failure::Lasting(cause.into())
    }

    fn explain(self, label: &str) -> Error {
        match self {
            Failure::Locked => {
                Error::Busy(format!("store {label}: it is locked by another connection"))
            }
            Failure::Passing(cause) => Error::Unavailable(format!("store {label}: {cause}")),
            Failure::Lasting(cause) => Error::Unusable(format!("store {label}: {cause}")),
        }
    }
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Failure {
        use ErrorCode::*;
        match error.sqlite_error_code() {
            Some(DatabaseBusy | DatabaseLocked | FileLockingProtocolFailed) => Failure::Locked,
            Some(ReadOnly) => {
                Failure::Passing("it, or its folder, is read-only for this user".into())
            }
            Some(DiskFull | SystemIoFailure | CannotOpen | OutOfMemory | PermissionDenied) => {
                Failure::Passing(error.to_string())
            }
            Some(NotADatabase) => {
                Failure::refused("it is not a zenzip store, nor any SQLite database")
            }
            Some(DatabaseCorrupt) => {
                Failure::refused(format!("it is damaged or truncated: {error}"))
            }
            _ => Failure::refused(format!("it is damaged or was altered: {error}")),
        }
    }
}
