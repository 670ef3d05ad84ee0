//! The store in a SQLite file, or in memory.

mod checkpoint;
mod disk;
mod failure;
mod files;
mod flush;
mod fork;
mod glance;
mod location;
mod locks;
mod open;
mod overwrite;
mod signature;
mod txn;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use self::disk::Disk;
use self::failure::Failure;
use self::fork::Slot;
use self::glance::Glance;
use self::open::{Mark, Open, format_of};
use self::txn::{Spellings, Transaction};
use super::{Access, FORMAT, Role, Store, Txn, WorkerLock, WorkerLocks, wrong_format};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::os;
use crate::worker::WorkerId;

/// How long one call waits for the write lock. Callers have other work, and try again.
const LOCK_WAIT: Duration = Duration::from_millis(50);

#[derive(Clone, Default)]
pub struct Memory(Arc<Slot<Open>>);

pub struct Sqlite {
    slot: Arc<Slot<Open>>,
    /// `None` in memory.
    disk: Option<Disk>,
    label: String,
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
    pub fn in_memory(memory: &Memory, clock: Arc<Clock>) -> Sqlite {
        Sqlite::new(memory.0.clone(), None, ":memory:".into(), clock)
    }

    pub fn in_file(path: &Path, role: Role, clock: Arc<Clock>) -> Sqlite {
        let (disk, label) = (Disk::new(path, role, clock.clone()), path.display().to_string());
        Sqlite::new(Arc::new(Slot::closed_at_fork()), Some(disk), label, clock)
    }

    fn new(slot: Arc<Slot<Open>>, disk: Option<Disk>, label: String, clock: Arc<Clock>) -> Sqlite {
        Sqlite {
            slot,
            disk,
            label,
            clock,
            spellings: Spellings::default(),
            mark: None,
            epoch: 0,
            reported_epoch: 0,
            format: 0,
        }
    }

    /// Runs `work` on a connection whose files are still the ones at the store's path.
    fn with_open<T>(&mut self, work: impl FnOnce(&mut Sqlite, &Open) -> Result<T>) -> Result<T> {
        self.slot.clone().with(|slot| {
            self.on_disk(|disk| disk.check(slot))?;
            if let Some((at, _)) =
                self.disk.as_mut().filter(|_| slot.is_none()).and_then(Disk::read_only_place)
            {
                let glance =
                    Glance::begin(at, self.clock.clone()).map_err(|it| it.explain(&self.label))?;
                let result = work(self, &glance.open);
                return if glance.was_undisturbed() {
                    result
                } else {
                    Err(Failure::Locked.explain(&self.label))
                };
            }
            let open = match slot {
                Some(open) => open,
                None => {
                    let opened = match &mut self.disk {
                        Some(disk) => disk.connect(),
                        None => Open::memory(self.clock.clone()),
                    };
                    slot.insert(opened.map_err(|failure| failure.explain(&self.label))?)
                }
            };
            let result = work(self, open);
            if let Err(Error::Unavailable(_) | Error::Unusable(_)) = result {
                // A file that is being replaced can look damaged.
                self.on_disk(|disk| disk.check(slot))?;
            }
            result
        })
    }

    fn on_disk<T: Default>(
        &mut self,
        work: impl FnOnce(&mut Disk) -> std::result::Result<T, Failure>,
    ) -> Result<T> {
        let done = self.disk.as_mut().map_or(Ok(T::default()), work);
        done.map_err(|failure| failure.explain(&self.label))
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

    /// Runs `work` in the transaction that has begun, and returns whether it must be durable.
    fn run(
        &mut self,
        open: &Open,
        access: Access,
        work: &mut dyn FnMut(&mut dyn Txn) -> Result<()>,
    ) -> Result<bool> {
        match access {
            Access::Upgrade => self.mark = None,
            _ => self.check_format(open)?,
        }
        if access.writes() {
            self.on_disk(|disk| disk.check_room(open))?;
        }
        let (connection, label, spellings) = (&open.connection, &self.label, &mut self.spellings);
        let mut txn =
            Transaction { connection, label, spellings, epoch: self.epoch, durable: false };
        work(&mut txn)?;
        let durable = txn.durable;
        if access != Access::ReadOnce {
            self.execute(connection, "COMMIT")?;
        }
        if let Some(mark) = self.mark.as_mut().filter(|_| access.writes()) {
            mark.own_changes = connection.total_changes();
        }
        Ok(durable)
    }

    /// Makes sure that the last commit is on the disk, and in the files at the store's path.
    fn confirm(&mut self) -> Result<()> {
        let slot = self.slot.clone();
        let confirmed =
            self.on_disk(|disk| disk.flush().and_then(|()| slot.with(|open| disk.check(open))));
        confirmed.map_err(|error| {
            Error::Unavailable(format!("{error}; the change may have been saved, or not"))
        })
    }
}

impl Drop for Sqlite {
    fn drop(&mut self) {
        if let Some(disk) = &mut self.disk {
            self.slot.with(|open| disk.close(open));
        }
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
        let disk = self.disk.as_mut().filter(|_| access.writes());
        if let Some((_, refusal)) = disk.and_then(Disk::read_only_place) {
            return Err(refusal.explain(&self.label));
        }
        let begin = match access {
            Access::ReadOnce => None,
            Access::Read => Some("BEGIN"),
            Access::Write | Access::WriteOnce | Access::Upgrade => Some("BEGIN IMMEDIATE"),
        };
        let (asked, mut begun) = (Instant::now(), false);
        loop {
            let result = self.with_open(|store, open| {
                let _rollback = Rollback(&open.connection);
                begin.map_or(Ok(()), |begin| store.execute(&open.connection, begin))?;
                begun = true;
                store.run(open, access, work)
            });
            // SQLite's own waiting is coarse, and would hold up a fork.
            match result {
                Err(Error::Busy(_)) if !begun && asked.elapsed() < LOCK_WAIT => {
                    std::thread::sleep(Duration::from_micros(50) + asked.elapsed() / 16);
                }
                Ok(true) => return self.confirm(),
                // A lease that a power cut loses is of no use afterwards.
                Ok(false) if access == Access::Write => break self.flush_soon(),
                Ok(false) => break,
                Err(error) => {
                    if let (Error::Unavailable(_), Some(disk)) = (&error, &mut self.disk) {
                        disk.note_failed_write();
                    }
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    fn changed(&mut self) -> Result<bool> {
        self.with_open(|store, open| store.check_format(open))?;
        Ok(std::mem::replace(&mut self.reported_epoch, self.epoch) != self.epoch)
    }

    fn tidy(&mut self, idle: bool) -> Option<String> {
        let disk = self.disk.as_mut()?;
        let warning = self.slot.with(|open| disk.tidy(open, idle))?;
        Some(format!("store {}: {warning}", self.label))
    }

    fn flush_soon(&mut self) {
        if let Some(disk) = &mut self.disk {
            disk.needs_flush = true;
        }
    }

    fn lock_worker(&mut self, worker: WorkerId) -> Result<Option<WorkerLock>> {
        self.with_open(|store, _| store.on_disk(|disk| disk.lock_worker(worker)))
    }

    fn worker_locks(&self) -> Option<WorkerLocks> {
        self.disk.as_ref().map(Disk::worker_locks)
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
