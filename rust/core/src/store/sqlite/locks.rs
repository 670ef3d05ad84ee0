//! What processes tell each other by locking bytes far past the end of a store's files.
//!
//! The kernel releases these locks when a process dies, every container on it sees them, and they
//! leave nothing on disk to be deleted, copied or cleaned up.

use std::io;
use std::ops::Range;
use std::path::Path;

use super::Failure;
use super::location::Location;
use super::overwrite::takes_no_log;
use crate::os::{FileId, LockableFile};
use crate::worker::WorkerId;

/// SQLite's own, from its file format. Each connection shares them; whoever can have them alone
/// deletes the log, or rebuilds its index.
const FILE_IN_USE: Range<u64> = 0x4000_0002..0x4000_0200;
const INDEX_IN_USE: Range<u64> = 128..129;

/// In the file: one byte for each live worker.
const WORKERS: Range<u64> = 1 << 60..2 << 60;
/// In the file, the byte that stands for its log. In the index, the byte that stands for its file.
const PARTNERS: Range<u64> = 3 << 60..4 << 60;

fn byte(region: Range<u64>, number: u64) -> Range<u64> {
    let at = region.start + number % (region.end - region.start);
    at..at + 1
}

pub fn worker_byte(worker: WorkerId) -> Range<u64> {
    byte(WORKERS, worker as u64)
}

fn log_byte(log: FileId, index: FileId) -> Range<u64> {
    byte(PARTNERS, log.inode ^ index.inode.rotate_left(30))
}

/// Says that these three files belong together, and keeps the log in place while a fork has this
/// process's connections closed.
pub struct InUse {
    pub file: LockableFile,
    pub index: LockableFile,
}

impl InUse {
    pub fn lock(at: &Location, [file, log, index]: [FileId; 3]) -> io::Result<Option<InUse>> {
        let opened = open_partner(&at.file)?.zip(open_partner(&at.index)?);
        let Some(held) = opened.map(|(file, index)| InUse { file, index }) else { return Ok(None) };
        held.file.share(FILE_IN_USE)?;
        held.file.share(log_byte(log, index))?;
        held.index.share(INDEX_IN_USE)?;
        held.index.share(byte(PARTNERS, file.inode))?;
        Ok(Some(held))
    }
}

/// Refuses a file that is in use with another log, or a log that belongs to another file.
pub fn check_partners(at: &Location) -> Result<(), Failure> {
    let id = |path: &Path| path.metadata().map(|it| FileId::of(&it)).unwrap_or_default();
    let partner = |file: &LockableFile| file.find_lock(PARTNERS);
    if let Some(file) = open_partner(&at.file)?
        && partner(&file)?.is_some()
    {
        // Now the log cannot go, even if its last user does.
        file.share(FILE_IN_USE)?;
        if partner(&file)?.is_some_and(|it| it != log_byte(id(&at.log), id(&at.index)).start) {
            return Err(Failure::refused(
                "a process or Client has it open with another log: its -wal or -shm file was \
                 deleted or replaced, or it has a second name through a hard link or a mount; \
                 close that one first, and use one folder for all",
            ));
        }
    }
    if let Some(index) = open_partner(&at.index)?
        && partner(&index)?.is_some_and(|it| it != byte(PARTNERS, id(&at.file).inode).start)
    {
        return Err(Failure::refused(
            "it was deleted or replaced while in use, and the -wal and -shm files beside it belong \
             to the old file; stop the process or Client that has them open, and delete both",
        ));
    }
    if at.log.metadata().is_ok_and(|log| log.len() > 0)
        && let Some(file) = open_partner(&at.file)?
        && takes_no_log(&file.0)?
    {
        return Err(Failure::refused(
            "it was replaced by a backup, and the -wal and -shm files beside it belong to the old \
             file; stop every process that has them open, and delete both",
        ));
    }
    Ok(())
}

fn open_partner(path: &Path) -> io::Result<Option<LockableFile>> {
    // Windows lets nobody delete or replace a file that SQLite has open.
    if cfg!(windows) {
        return Ok(None);
    }
    match LockableFile::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => opened,
    }
}

/// While the result is held, no connection deletes the log.
pub fn keep_log(at: &Location) -> io::Result<Option<LockableFile>> {
    open_partner(&at.file)?.map(|file| file.share(FILE_IN_USE).map(|()| file)).transpose()
}
