//! Looking at a store without the right to write its files.
//!
//! Such a user must not create the log, since the store's owner could not use it. Without a log the
//! file is whole, and is read as if it could not change. That holds unless a log appears, and a
//! lock keeps one that does from going unseen.

use std::sync::Arc;

use super::Failure;
use super::location::Location;
use super::locks::keep_log;
use super::open::Open;
use crate::clock::Clock;
use crate::os::LockableFile;

/// It lasts for one call, since a reader that stayed would miss a change of the files.
pub struct Glance {
    pub open: Open,
    at: Location,
    had_log: bool,
    _lock: LockableFile,
}

impl Glance {
    pub fn begin(at: Location, clock: Arc<Clock>) -> Result<Glance, Failure> {
        at.check_readable()?;
        let lock = keep_log(&at)?.ok_or(Failure::refused(
            "permission denied: on this system, only a user who may write it can look at it \
             safely; ask its owner for a copy made with `zenzip backup`, or for a read-only dashboard",
        ))?;
        let had_log = at.log.exists();
        if had_log && !at.index.exists() {
            // A writer that is starting makes the one and then the other.
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        at.check_readable()?;
        Ok(Glance { open: Open::to_read(&at, had_log, clock)?, at, had_log, _lock: lock })
    }

    /// Whether what was read can be trusted.
    pub fn was_undisturbed(&self) -> bool {
        self.had_log || !self.at.log.exists()
    }
}
