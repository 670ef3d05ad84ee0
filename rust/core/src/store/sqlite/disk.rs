//! All that a store in a file needs besides SQL: opening, watching, flushing and closing it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Failure;
use super::checkpoint::Checkpointer;
use super::files::Files;
use super::flush::Flusher;
use super::fork::Slot;
use super::location::Location;
use super::locks::{check_partners, worker_byte};
use super::open::{Checks, Open};
use super::overwrite::OverwriteWatch;
use super::signature::Signature;
use crate::clock::Clock;
use crate::os::LockableFile;
use crate::store::{Role, WorkerLock, WorkerLocks};
use crate::worker::WorkerId;

pub struct Disk {
    path: PathBuf,
    clock: Arc<Clock>,
    checks: Checks,
    is_engine: bool,
    may_glance: bool,
    /// They outlast a fork, which closes the connection.
    files: Arc<Slot<Files>>,
    /// Why an engine cannot go on. A client says it once, and then opens what is at the path.
    lost: Option<String>,
    checkpointer: Checkpointer,
    flusher: Flusher,
    /// Whether there are commits that the flusher has not been told of.
    pub needs_flush: bool,
    warning: Option<String>,
}

impl Disk {
    pub fn new(path: &Path, role: Role, clock: Arc<Clock>) -> Disk {
        let is_engine = matches!(role, Role::Engine { .. });
        Disk {
            path: path.into(),
            clock,
            checks: Checks { may_create: role.may_create(), verify: is_engine },
            is_engine,
            may_glance: !role.may_create(),
            files: Arc::new(Slot::closed_in_child()),
            lost: None,
            checkpointer: Checkpointer::default(),
            flusher: Flusher::default(),
            needs_flush: false,
            warning: None,
        }
    }

    /// If this user can only read the store: where it is, and what to say to a write.
    pub fn read_only_place(&mut self) -> Option<(Location, Failure)> {
        (self.may_glance && self.files.with(|files| files.is_none())).then_some(())?;
        let at = Location::find(&self.path).ok().filter(|at| at.file.exists())?;
        at.check_permissions().err().map(|refusal| (at, refusal))
    }

    pub fn connect(&mut self) -> Result<Open, Failure> {
        self.check(&mut None)?;
        self.files.clone().with(|files| {
            if let Some(files) = files.as_ref().filter(|files| files.held.is_some()) {
                // The process may have given up its privileges since it first connected.
                return Open::file(&files.at, self.checks, self.clock.clone())
                    .map_err(|failure| files.at.check_permissions().err().unwrap_or(failure));
            }
            let at = Location::find(&self.path)?;
            at.check_permissions()?;
            check_partners(&at)?;
            let signature = Signature::claim(&at)?;
            at.prepare(self.checks.may_create)?;
            let open = Open::file(&at, self.checks, self.clock.clone())?;
            // If the file is gone next time, an empty one in its place would hide the loss.
            self.checks = Checks { may_create: false, verify: false };
            let mut watched = Files::watch(at, signature)?;
            watched.check(&self.path, true)?;
            if files.is_none() {
                self.warning = watched.warning();
                self.checkpointer.is_wanted =
                    watched.held.as_ref().is_some_and(OverwriteWatch::needs_checkpoint);
            }
            *files = Some(watched);
            Ok(open)
        })
    }

    /// Fails, and closes the connection, if the files are no longer the store at the path.
    pub fn check(&mut self, open: &mut Option<Open>) -> Result<(), Failure> {
        if let Some(cause) = &self.lost {
            return Err(Failure::refused(cause));
        }
        self.files.with(|files| {
            let checked = files.as_mut().map_or(Ok(()), |it| it.check(&self.path, open.is_some()));
            if let Err(Failure::Lasting(cause)) = &checked {
                (*open, *files) = (None, None);
                self.lost = self.is_engine.then(|| cause.clone());
            }
            checked
        })
    }

    pub fn check_room(&mut self, open: &Open) -> Result<(), Failure> {
        self.with_files(|disk, files| disk.checkpointer.check_room(open, files)).unwrap_or(Ok(()))
    }

    pub fn note_failed_write(&mut self) {
        self.checkpointer.shrink_soon();
    }

    /// Most commits stop at the operating system, which survives any crash of a process.
    pub fn flush(&mut self) -> Result<(), Failure> {
        let flushed = self.with_files(|_, files| files.log.sync_data()).unwrap_or(Ok(()));
        flushed.map_err(|error| Failure::Passing(format!("it could not be flushed: {error}")))
    }

    /// Returns a warning, if there is one.
    pub fn tidy(&mut self, open: &mut Option<Open>, idle: bool) -> Option<String> {
        let due = self.with_files(|disk, files| {
            if std::mem::take(&mut disk.needs_flush) && disk.is_engine {
                disk.flusher.request(&files.log);
            }
            disk.checkpointer.due(open.as_ref()?, files, idle)
        })?;
        let mut warning = None;
        if let Some(mode) = due
            && self.is_intact(open)
        {
            let fold = |disk: &mut Disk, files: &mut Files| {
                disk.checkpointer.fold(open.as_ref()?, files, mode)
            };
            warning = self.with_files(fold).flatten();
            // The next change to the file can then be told from this one.
            self.is_intact(open);
        }
        warning.or_else(|| self.warning.take()).or_else(|| self.flusher.take_warning())
    }

    /// An engine gets the error with its next call, and a client opens the path again.
    fn is_intact(&mut self, open: &mut Option<Open>) -> bool {
        self.check(open).is_ok()
    }

    /// The last connection to close folds the log into the file, so that the file alone is whole.
    pub fn close(&mut self, open: &mut Option<Open>) {
        let is_intact = self.is_intact(open);
        let Some(files) = self.files.with(Option::take).filter(|_| is_intact) else { return };
        if self.needs_flush && self.is_engine {
            let _ = files.log.sync_data();
        }
        let at = files.at.clone();
        drop(files);
        if let Some(open) = open.take() {
            open.close_folding();
        }
        // One that shared its locks with another in this process cannot, so a fresh one does it.
        if at.log.exists() {
            let _ = Open::file(&at, self.checks, self.clock.clone()).map(Open::close_folding);
        }
    }

    /// The store must be open.
    pub fn lock_worker(&mut self, worker: WorkerId) -> Result<Option<WorkerLock>, Failure> {
        let locked = self.with_files(|_, files| {
            let Some(file) = LockableFile::open(&files.at.file)? else { return Ok(None) };
            file.share(worker_byte(worker))?;
            let slot = Slot::closed_in_child();
            slot.with(|slot| *slot = Some(file));
            Ok(Some(WorkerLock { file: files.file_id.inode, _held: Box::new(slot) }))
        });
        locked.unwrap_or(Ok(None))
    }

    pub fn worker_locks(&self) -> WorkerLocks {
        let files = self.files.clone();
        Box::new(move |worker, file| {
            files.with(|files| {
                let files = files.as_ref().filter(|files| files.file_id.inode == file)?;
                let found = files.probe.as_ref()?.find_lock(worker_byte(worker));
                found.ok().map(|lock| lock.is_some())
            })
        })
    }

    fn with_files<T>(&mut self, work: impl FnOnce(&mut Disk, &mut Files) -> T) -> Option<T> {
        self.files.clone().with(|files| files.as_mut().map(|files| work(self, files)))
    }
}
