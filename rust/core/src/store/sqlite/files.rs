//! The three files of an open store, and whether they are still the ones at its path.

use std::fs::{File, Metadata};
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use super::Failure;
use super::location::{Location, with_suffix};
use super::locks::InUse;
use super::overwrite::OverwriteWatch;
use super::signature::Signature;
use crate::os::{FileId, LockableFile};
use crate::policy::storage::Reach;

pub struct Files {
    pub at: Location,
    /// Open from the start, so that no flush fails for want of a descriptor.
    pub log: Arc<File>,
    /// For asking about workers' locks, where the system has such locks.
    pub probe: Option<LockableFile>,
    pub held: Option<InUse>,
    pub file_id: FileId,
    log_id: FileId,
    index_id: FileId,
    overwrite_watch: OverwriteWatch,
    signature: Signature,
}

impl Files {
    /// A connection must be open, so that all three exist.
    pub fn watch(at: Location, signature: Signature) -> Result<Files, Failure> {
        let id = |path: &Path| path.metadata().map(|file| FileId::of(&file));
        let ids @ [file_id, log_id, index_id] = [id(&at.file)?, id(&at.log)?, id(&at.index)?];
        Ok(Files {
            log: Arc::new(File::options().write(true).open(&at.log)?),
            probe: LockableFile::open(&at.file)?,
            held: InUse::lock(&at, ids)?,
            at,
            file_id,
            log_id,
            index_id,
            overwrite_watch: OverwriteWatch::default(),
            signature,
        })
    }

    /// Fails once they are no longer the store at `path`. Nothing more may then be written.
    pub fn check(&mut self, path: &Path, is_connected: bool) -> Result<(), Failure> {
        if let Err(fate) = self.check_file() {
            return Err(lost("it", fate, &self.set_log_aside()));
        }
        // With neither a connection nor locks, another process had the right to delete the log.
        if is_connected || self.held.is_some() {
            look(&self.at.log, self.log_id).map_err(|fate| lost("its -wal file", fate, ""))?;
            look(&self.at.index, self.index_id).map_err(|fate| lost("its -shm file", fate, ""))?;
        }
        // A link may go, as an old release's does, but it must not lead to another store.
        if path != self.at.file && look(path, self.file_id).is_err_and(|fate| fate == REPLACED) {
            return Err(lost("a link on its path", REPLACED, ""));
        }
        self.signature.renew()
    }

    fn check_file(&mut self) -> Result<(), &'static str> {
        let file = look(&self.at.file, self.file_id)?;
        // A shared folder's caches may show the file and the index as of different times.
        if let Some((held, file)) = self.held.as_ref().zip(file)
            && self.at.reach() == Reach::Local
            && self.overwrite_watch.was_overwritten(held, &file).unwrap_or(false)
        {
            return Err("overwritten");
        }
        Ok(())
    }

    /// SQLite would apply the old file's log to whatever file has its name, and so corrupt it.
    fn set_log_aside(&self) -> String {
        let is_ours = |path, id| matches!(look(path, id), Ok(Some(_)));
        let aside = with_suffix(&self.at.log, ".orphaned");
        let moved =
            is_ours(&self.at.log, self.log_id) && std::fs::rename(&self.at.log, &aside).is_ok();
        if is_ours(&self.at.index, self.index_id) {
            let _ = std::fs::remove_file(&self.at.index);
        }
        match moved {
            true => format!(" (the old file's log is now {})", aside.display()),
            false => String::new(),
        }
    }

    /// What a user should know about this place.
    pub fn warning(&self) -> Option<String> {
        (self.at.reach() == Reach::Host).then(|| {
            format!(
                "it is in a folder shared with this virtual machine's host ({}), where SQLite is \
                 at risk; never open it from the host while this runs, and prefer a named volume",
                self.at.file_system
            )
        })
    }
}

const REPLACED: &str = "replaced";

/// The file if it is still at `path`, or else its fate. An error that proves neither is `None`.
fn look(path: &Path, id: FileId) -> Result<Option<Metadata>, &'static str> {
    match path.metadata() {
        Ok(file) if FileId::of(&file) == id => Ok(Some(file)),
        Ok(_) => Err(REPLACED),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Err("deleted or moved")
        }
        Err(_) => Ok(None),
    }
}

fn lost(what: &str, fate: &str, note: &str) -> Failure {
    Failure::refused(format!(
        "{what} was {fate} while in use{note}; stop every process before you delete, move or \
         restore a store's files"
    ))
}
