//! Which store a user means.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::Store;
use super::postgres::{Postgres, Server, is_option};
use super::sqlite::{Memory, Sqlite};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::time::Span;

/// Reading one opens nothing. It prints without its password.
#[derive(Clone)]
pub enum Address {
    /// Clones share one database.
    Memory(Memory),
    File(PathBuf),
    Postgres(Arc<Server>),
}

#[derive(Debug, Clone, Copy)]
pub enum Role {
    /// Must never wait long, or hold others up for long, relative to its lease.
    Engine {
        lease: Span,
    },
    Control {
        create: bool,
    },
    /// Changes nothing, not even the format.
    Reader,
}

impl Role {
    pub(super) fn may_create(self) -> bool {
        !matches!(self, Role::Control { create: false } | Role::Reader)
    }
}

impl Address {
    pub fn parse(text: &str) -> Result<Address> {
        let postgres = |server| Address::Postgres(Arc::new(server));
        if text.split_once('=').is_some_and(|(key, _)| is_option(key.trim())) {
            return Server::from_key_values(text).map(postgres);
        }
        let Some((scheme, rest)) = text.trim().split_once("://") else {
            return Address::sqlite(text);
        };
        let scheme = scheme.to_lowercase();
        match scheme.split('+').next() {
            Some("postgres" | "postgresql") => {
                Server::from_url(rest, scheme.contains('+')).map(postgres)
            }
            Some("sqlite") => match rest.strip_prefix('/') {
                Some(path) if path.contains('?') => refuse("a SQLite URL takes no options"),
                Some(path) if !path.contains("://") => Address::sqlite(path),
                _ => refuse("a SQLite URL has three slashes, as in sqlite:///jobs.db"),
            },
            _ => refuse("the store's URL has a scheme that zenzip does not know"),
        }
    }

    fn sqlite(text: &str) -> Result<Address> {
        match text.trim() {
            "" => refuse("the store is an empty string"),
            ":memory:" => Ok(Address::Memory(Memory::default())),
            typo if looks_like_key_values(typo) => {
                refuse("the store looks like a key=value connection string, but not like libpq's")
            }
            typo if looks_like_url(typo) => refuse("the store looks like a URL without its ://"),
            path => Address::file(path.into()),
        }
    }

    /// Fixed now, so that a later change of directory does not move the store.
    pub fn file(path: PathBuf) -> Result<Address> {
        let from_home = path.strip_prefix("~").ok().zip(std::env::home_dir());
        let path = from_home.map_or(path.clone(), |(rest, home)| home.join(rest));
        let absolute = std::path::absolute(&path);
        absolute
            .map(Address::File)
            .map_err(|cause| Error::Unusable(format!("store {path:?}: {cause}")))
    }

    pub fn store(&self, role: Role, clock: &Arc<Clock>) -> Box<dyn Store> {
        match self {
            Address::Memory(memory) => Box::new(Sqlite::in_memory(memory, clock.clone())),
            Address::File(path) => Box::new(Sqlite::in_file(path, role, clock.clone())),
            Address::Postgres(server) => Box::new(Postgres::new(server.clone(), role)),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Address::Memory(_) => f.write_str(":memory:"),
            Address::File(path) => path.display().fmt(f),
            Address::Postgres(server) => server.fmt(f),
        }
    }
}

/// What is refused is not echoed, since it may hold a password.
fn refuse(cause: &str) -> Result<Address> {
    Err(Error::Unusable(format!(
        "{cause}; a store is a file path, ':memory:', a postgresql:// URL or a libpq connection string"
    )))
}

/// Such as `Server=db;Pwd=secret`, or `hots = db password = secret`.
fn looks_like_key_values(text: &str) -> bool {
    text.to_lowercase().rsplit('=').skip(1).any(|before| {
        let key = before.trim_end().rsplit([' ', '\t', '\n', ';', '"', '\'']).next();
        key.is_some_and(|key| is_option(key) || ["pwd", "server", "database"].contains(&key))
    })
}

/// Such as `postgres:/me:secret@host`, or `me:secret@host/db`. A drive letter is no user name.
fn looks_like_url(text: &str) -> bool {
    text.split_once(':').is_some_and(|(start, rest)| {
        let is_word = start.len() > 1 && !start.contains(['/', '\\']);
        is_word && (rest.contains('@') || start.to_lowercase().starts_with("postgres"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_string_is_never_a_file_name() {
        for (text, is_file) in [
            ("service=prod", false),
            (" host = x password = pw", false),
            ("user=me password=a://b", false),
            ("hots = x password = pw", false),
            ("'host=x'", false),
            ("Host=x;Username=me", false),
            ("sqlite:///service=prod", false),
            ("./service=prod", true),
            ("data/host=a.db", true),
            ("year=2027/jobs.db", true),
            ("host", true),
        ] {
            assert_eq!(matches!(Address::parse(text), Ok(Address::File(_))), is_file, "{text}");
        }
    }
}
