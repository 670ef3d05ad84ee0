//! Folds the log into the file, often enough for the volume, and says when a reader prevents it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::files::Files;
use super::open::Open;
use super::overwrite::IndexHeader;
use super::{Failure, Rollback};
use crate::os;
use crate::policy::storage::{LONGEST_LOG, log_limit, must_stop_growing};

/// The size of the log, in bytes, at which it is folded if there is time to spare.
const FOLD_WHEN_IDLE: u64 = 4 << 20;
/// The free space is measured again whenever the log has grown by this much.
const MEASURE_EVERY: u64 = 256 << 10;
/// Other zenzip processes are in the way for much less than this.
const WARN_AFTER: Duration = Duration::from_secs(2);
const WARN_EVERY: Duration = Duration::from_secs(300);
/// The log's header, and that of each page in it.
const HEADERS: (u64, u64) = (32, 24);

#[derive(Default)]
pub struct Checkpointer {
    /// The log's size when the free space was last measured, and the limit that followed.
    measured: Option<(u64, u64)>,
    /// Set while the log must shrink and has not.
    overdue: Option<Overdue>,
    warned_at: Option<Instant>,
    /// Whether the log is to be folded at the next idle moment, however short it is.
    pub is_wanted: bool,
}

struct Overdue {
    since: Instant,
    retry_at: Instant,
}

impl Checkpointer {
    /// After a write has failed, perhaps for want of the space that the log takes.
    pub fn shrink_soon(&mut self) {
        let now = Instant::now();
        self.overdue.get_or_insert(Overdue { since: now, retry_at: now });
    }

    /// Returns the mode of the checkpoint that is due, if one is.
    pub fn due(&mut self, open: &Open, files: &Files, idle: bool) -> Option<&'static str> {
        if let Some(overdue) = &self.overdue {
            return (Instant::now() >= overdue.retry_at).then_some("TRUNCATE");
        }
        let size = open.log_pages.load(Relaxed) as u64 * open.page_size;
        let limit = match self.measured {
            Some((at, limit)) if at.abs_diff(size) < MEASURE_EVERY => limit,
            _ => {
                let free = os::free_space(&files.at.file);
                let limit = free.map_or(LONGEST_LOG, |free| log_limit(free + size));
                self.measured.insert((size, limit)).1
            }
        };
        if size > limit {
            // Under constant writes, only one that holds off writers lets the log start over.
            Some(if limit < LONGEST_LOG { "TRUNCATE" } else { "RESTART" })
        } else {
            (idle && (size >= FOLD_WHEN_IDLE || self.is_wanted)).then_some("PASSIVE")
        }
    }

    /// Runs a checkpoint, and returns a warning if one is due.
    pub fn fold(&mut self, open: &Open, files: &Files, mode: &str) -> Option<String> {
        let sql = format!("PRAGMA wal_checkpoint({mode})");
        let fold = || open.connection.query_row(&sql, [], |row| <(bool, i64, i64)>::try_from(row));
        let result = fold().or_else(|error| trim(open, files).map_or(Err(error), |()| fold()));
        // The next commit measures the log again.
        open.log_pages.store(0, Relaxed);
        self.is_wanted = false;
        if mode == "PASSIVE" || matches!(result, Ok((false, ..))) {
            self.overdue = None;
            return None;
        }
        let now = Instant::now();
        let since = self.overdue.as_ref().map_or(now, |overdue| overdue.since);
        let retry_at = now + ((now - since) / 8).min(Duration::from_secs(1));
        self.overdue = Some(Overdue { since, retry_at });

        let is_pinned = matches!(result, Ok((_, pages, folded)) if folded < pages);
        let may_warn = self.warned_at.is_none_or(|at| now - at >= WARN_EVERY);
        (is_pinned && may_warn && now - since >= WARN_AFTER).then(|| {
            self.warned_at = Some(now);
            format!(
                "its log has grown to {} MB and cannot shrink, since another connection is keeping \
                 a transaction open; end that transaction, or close the program that has it",
                files.log.metadata().map_or(0, |log| log.len() >> 20)
            )
        })
    }

    /// Refuses a write that could leave the log without the room to be folded.
    pub fn check_room(&self, open: &Open, files: &Files) -> Result<(), Failure> {
        let Some(free) = self.overdue.as_ref().and_then(|_| os::free_space(&files.at.file)) else {
            return Ok(());
        };
        let growth = (page_count(&open.connection)? * open.page_size)
            .saturating_sub(files.at.file.metadata()?.len());
        // A short log is no threat, and may be overdue only because another process was writing.
        let log = files.log.metadata()?.len();
        if log > free && must_stop_growing(free, growth) {
            return Err(Failure::Passing(format!(
                "its disk is full, and its log ({} MB) cannot be folded yet; free some space, or \
                 end any transaction that another program is keeping open",
                log >> 20
            )));
        }
        Ok(())
    }
}

fn page_count(connection: &Connection) -> rusqlite::Result<u64> {
    connection.query_row("PRAGMA page_count", [], |row| row.get::<_, u32>(0)).map(u64::from)
}

/// Frees what a failed write left past the log's last commit, which may be all the free space.
fn trim(open: &Open, files: &Files) -> Option<()> {
    let (index, _rollback) = (&files.held.as_ref()?.index.0, Rollback(&open.connection));
    // Only the holder of the write lock uses that part.
    open.connection.execute_batch("BEGIN IMMEDIATE").ok()?;
    let pages = u64::from(IndexHeader::read(index).ok()?.pages());
    let committed = HEADERS.0 + pages * (HEADERS.1 + open.page_size);
    (files.log.metadata().ok()?.len() > committed).then(|| files.log.set_len(committed).ok())?
}
