//! Opens a file only if it is a sound zenzip store, or can become one.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::functions::FunctionFlags;
use rusqlite::{Connection, OpenFlags};

use super::Failure;
use crate::clock::Clock;
use crate::store::{FORMAT, wrong_format};
use crate::{lock, os};

/// "zzip".
const APPLICATION_ID: i64 = 0x7A7A_6970;
/// Reading a larger store from end to end would slow every start. Its damage shows when it is met.
const VERIFIED_UP_TO: u64 = 32 << 20;

pub struct Open {
    pub connection: Connection,
    /// The length of the write-ahead log after this connection's last commit, in pages.
    pub log_pages: Arc<AtomicI32>,
    serial: u64,
}

/// It changes with every write that this connection has seen.
#[derive(Clone, Copy, PartialEq)]
pub struct Mark {
    connection: u64,
    others_version: i64,
    /// A database in memory has one connection for all its users.
    pub own_changes: u64,
}

#[derive(Clone, Copy)]
pub struct Checks {
    pub may_create: bool,
    pub verify: bool,
}

pub fn log_of(path: &Path) -> PathBuf {
    let mut log = path.canonicalize().unwrap_or(path.into()).into_os_string();
    log.push("-wal");
    log.into()
}

impl Open {
    pub fn memory(clock: Arc<Clock>) -> Result<Open, Failure> {
        let connection = Connection::open_in_memory()?;
        create(&connection)?;
        Open::configure(connection, clock)
    }

    pub fn file(path: &Path, checks: Checks, clock: Arc<Clock>) -> Result<Open, Failure> {
        // Connections of one process share their locks, so they take turns at switching to WAL.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = lock(&TURN);

        let size = prepare(path, checks.may_create)?;
        let had_log = log_of(path).exists();
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(path, flags)?;
        connection.busy_timeout(Duration::ZERO)?;
        // Closing would fold a log into the file, which a file that we refuse must be spared.
        connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, had_log)?;
        if connection.is_readonly(rusqlite::MAIN_DB)? {
            return Err(Failure::refused("it is read-only for this user"));
        }

        let format = format_of(&connection)?;
        let page: i64 = connection.query_row("PRAGMA page_size", [], |row| row.get(0))?;
        if !had_log && !size.is_multiple_of(page as u64) {
            return Err(Failure::refused(match format {
                0 => "it is not a zenzip store, or is truncated",
                _ => "it is damaged: the file is truncated",
            }));
        }
        if format == 0 && !checks.may_create {
            return Err(Failure::refused("it is empty, and not yet a zenzip store"));
        }
        if checks.verify && size <= VERIFIED_UP_TO {
            let verdict: String =
                connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
            if verdict != "ok" {
                return Err(Failure::refused(format!(
                    "it is damaged: {}",
                    verdict.replace('\n', " ")
                )));
            }
        }

        connection.execute_batch("PRAGMA synchronous = NORMAL")?;
        let mode: String =
            connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0))?;
        if mode != "wal" {
            return Err(Failure::refused("its file system cannot hold a write-ahead log"));
        }
        if format == 0 {
            create(&connection)?;
        }
        connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        Open::configure(connection, clock)
    }

    fn configure(mut connection: Connection, clock: Arc<Clock>) -> Result<Open, Failure> {
        connection.execute_batch(
            "PRAGMA cache_size = -24576; PRAGMA journal_size_limit = 67108864;
             PRAGMA temp_store = MEMORY; PRAGMA trusted_schema = OFF",
        )?;
        connection.set_prepared_statement_cache_capacity(128);
        connection.create_scalar_function(
            "cron_now",
            0,
            FunctionFlags::SQLITE_UTF8,
            move |_| Ok(clock.wall().0),
        )?;
        // This replaces the automatic checkpoint, which would fall between a fire and its handler.
        let log_pages = Arc::new(AtomicI32::new(0));
        let shared = log_pages.clone();
        connection.wal_hook(Some(move |_: &mut rusqlite::hooks::Wal, pages| {
            shared.store(pages, Relaxed);
            Ok(())
        }))?;
        static OPENED: AtomicU64 = AtomicU64::new(0);
        Ok(Open { connection, log_pages, serial: OPENED.fetch_add(1, Relaxed) })
    }

    pub fn mark(&self) -> Result<Mark, Failure> {
        let mut statement = self.connection.prepare_cached("PRAGMA data_version")?;
        Ok(Mark {
            connection: self.serial,
            others_version: statement.query_row([], |row| row.get(0))?,
            own_changes: self.connection.total_changes(),
        })
    }

    /// Closes without folding the log into the file.
    pub fn close_quickly(self) {
        let _ = self.connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
    }
}

/// Checks what the file system can tell, creates the file if it may, and returns its size.
fn prepare(path: &Path, may_create: bool) -> Result<u64, Failure> {
    let folder = path.parent().unwrap_or(path);
    if !folder.is_dir() {
        return Err(Failure::refused("its folder does not exist; create the folder first"));
    }
    if let Some(kind) = os::network_file_system(folder) {
        return Err(Failure::refused(format!(
            "it is on a network file system ({kind}), where SQLite's locks do not hold; \
             use a local disk, or PostgreSQL"
        )));
    }
    if may_create
        && let Err(error) = os::create_private(path)
        && error.kind() != ErrorKind::AlreadyExists
    {
        return Err(Failure::refused(format!("it cannot be created: {error}")));
    }
    let file = path.metadata().map_err(|error| match error.kind() {
        ErrorKind::NotFound => Failure::refused("it does not exist"),
        _ => Failure::refused(error.to_string()),
    })?;
    if !file.is_file() {
        let what = if file.is_dir() { "a directory (folder)" } else { "a device or pipe" };
        return Err(Failure::refused(format!("it is {what}, not a file")));
    }
    if file.permissions().readonly() {
        return Err(Failure::refused("it is read-only"));
    }
    if may_create && file.len() == 0 {
        // Whoever else may own an empty file chose its mode on purpose.
        let _ = os::make_private(path);
    }
    Ok(file.len())
}

/// The store's format, or 0 for a database with nothing in it.
pub fn format_of(connection: &Connection) -> Result<i64, Failure> {
    let sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
               FROM pragma_application_id, pragma_user_version";
    match connection.query_row(sql, [], |row| <(i64, i64, i64)>::try_from(row))? {
        (0, 0, 0) => Ok(0),
        (APPLICATION_ID, format @ 1..=FORMAT, _) => Ok(format),
        (APPLICATION_ID, format, _) if format > FORMAT => {
            Err(Failure::refused(wrong_format(format)))
        }
        _ => Err(Failure::refused(
            "it is not a zenzip store but another program's database; give zenzip a file of its own",
        )),
    }
}

fn create(connection: &Connection) -> Result<(), Failure> {
    connection.execute_batch("BEGIN IMMEDIATE")?;
    // Another process may have done it while this one waited.
    if format_of(connection)? == 0 {
        create_tables(connection)?;
    }
    Ok(connection.execute_batch("COMMIT")?)
}

pub fn create_tables(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute_batch(include_str!("schema.sql"))?;
    connection.execute_batch(&format!(
        "PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}"
    ))
}
