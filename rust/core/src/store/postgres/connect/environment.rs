//! The process's variables, and where libpq keeps its files.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

#[derive(Default)]
pub struct Environment {
    pub variables: BTreeMap<OsString, OsString>,
    /// On Windows, libpq's folder in the user's application data.
    pub home: Option<PathBuf>,
}

impl Environment {
    pub fn current() -> Environment {
        let home = match cfg!(windows) {
            true => std::env::var_os("APPDATA").map(|data| PathBuf::from(data).join("postgresql")),
            false => std::env::home_dir(),
        };
        let variables = std::env::vars_os()
            .map(|(name, value)| match cfg!(windows) {
                true => (name.to_ascii_uppercase(), value),
                false => (name, value),
            })
            .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG"));
        Environment { variables: variables.collect(), home }
    }

    /// An empty variable counts as unset.
    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str).filter(|it| !it.is_empty())
    }

    pub fn password_file(&self) -> Option<PathBuf> {
        Some(self.home.as_ref()?.join(if cfg!(windows) { "pgpass.conf" } else { ".pgpass" }))
    }

    pub fn service_file(&self) -> Option<PathBuf> {
        Some(self.home.as_ref()?.join(".pg_service.conf"))
    }

    /// Without `PGSYSCONFDIR`, the folders that Linux packages of libpq are built with.
    pub fn system_service_files(&self) -> Vec<PathBuf> {
        let folders = match self.variable("PGSYSCONFDIR") {
            Some(folder) => vec![PathBuf::from(folder)],
            None if cfg!(target_os = "linux") => {
                ["/etc/postgresql-common", "/etc/sysconfig/pgsql", "/etc"].map(PathBuf::from).into()
            }
            None => Vec::new(),
        };
        folders.iter().map(|folder| folder.join("pg_service.conf")).collect()
    }

    pub fn tls_file(&self, name: &str) -> Option<PathBuf> {
        let home = self.home.as_ref()?;
        Some(if cfg!(windows) { home.join(name) } else { home.join(".postgresql").join(name) })
    }
}
