//! Opens a file only if it is a sound zenzip store, or can become one.

use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::functions::FunctionFlags;
use rusqlite::{Connection, OpenFlags};

use super::Failure;
use super::location::Location;
use crate::clock::Clock;
use crate::lock;
use crate::store::{FORMAT, wrong_format};

/// "zzip".
const APPLICATION_ID: i64 = 0x7A7A_6970;
/// Reading a larger store from end to end would slow every start. Its damage shows when it is met.
const VERIFIED_UP_TO: u64 = 32 << 20;

/// Dropping it leaves the files as they are, since they may no longer be this store's.
pub struct Open {
    pub connection: Connection,
    /// The length of the write-ahead log after this connection's last commit, in pages.
    pub log_pages: Arc<AtomicI32>,
    pub page_size: u64,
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

impl Open {
    pub fn memory(clock: Arc<Clock>) -> Result<Open, Failure> {
        let connection = Connection::open_in_memory()?;
        create(&connection)?;
        Open::configure(connection, clock)
    }

    pub fn file(at: &Location, checks: Checks, clock: Arc<Clock>) -> Result<Open, Failure> {
        // Connections of one process share their locks, so they take turns at switching to WAL.
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = lock(&TURN);

        let (size, had_log) = (at.file.metadata()?.len(), at.log.exists());
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(&at.file, flags)?;
        connection.busy_timeout(Duration::ZERO)?;
        // Closing would fold a log into the file, which a file that we refuse must be spared.
        connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, had_log)?;
        if connection.is_readonly(rusqlite::MAIN_DB)? {
            return Err(Failure::refused("permission denied: it is read-only for this user"));
        }

        let format = format_of(&connection)?;
        if !had_log && !size.is_multiple_of(page_size(&connection)?) {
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

        // Ticks that are scattered in time each write pages of their own, so new files get small ones.
        connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA page_size = 2048")?;
        let mode: String =
            connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0))?;
        if mode != "wal" {
            return Err(Failure::refused("its file system cannot hold a write-ahead log"));
        }
        // After a switch to WAL, this read creates the log.
        if format_of(&connection)? == 0 {
            create(&connection)?;
        }
        connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        Open::configure(connection, clock)
    }

    /// It writes to no file, and creates none.
    pub fn to_read(at: &Location, has_log: bool, clock: Arc<Clock>) -> Result<Open, Failure> {
        let path = percent_encode(at.file.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
        let uri = format!("file:{path}?{}=1", if has_log { "readonly_shm" } else { "immutable" });
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        let connection = Connection::open_with_flags(uri, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
        connection.busy_timeout(Duration::ZERO)?;
        connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        match format_of(&connection)? {
            0 => Err(Failure::refused("it is empty, and not yet a zenzip store")),
            _ => Open::configure(connection, clock),
        }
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
        let page_size = page_size(&connection)?;
        Ok(Open { connection, log_pages, page_size, serial: OPENED.fetch_add(1, Relaxed) })
    }

    pub fn mark(&self) -> Result<Mark, Failure> {
        let mut statement = self.connection.prepare_cached("PRAGMA data_version")?;
        Ok(Mark {
            connection: self.serial,
            others_version: statement.query_row([], |row| row.get(0))?,
            own_changes: self.connection.total_changes(),
        })
    }

    /// If no other connection is open, this folds the log into the file and deletes it.
    pub fn close_folding(self) {
        let _ = self.connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false);
    }
}

fn page_size(connection: &Connection) -> rusqlite::Result<u64> {
    connection.query_row("PRAGMA page_size", [], |row| row.get::<_, u32>(0)).map(u64::from)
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
