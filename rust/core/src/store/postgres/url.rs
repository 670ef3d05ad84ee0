//! Reads the connection URLs that people already have.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use super::tls::{Tls, Verify};
use crate::error::{Checked, Error, Result};

pub struct Server {
    pub(super) config: Config,
    pub(super) tls: Tls,
    pub(super) schema: String,
}

impl Server {
    /// Takes the part after `postgresql://`. No message here quotes the URL.
    pub fn parse(url: &str) -> Result<Server> {
        Server::read(url)
            .map_err(|cause| Error::Unusable(format!("the PostgreSQL URL cannot be used: {cause}")))
    }

    fn read(url: &str) -> Checked<Server> {
        // Such an @ would push part of the password into the host or the database, and so into logs.
        let (credentials, place) = url.split_once('@').unwrap_or(("", url));
        if place.contains('@') || credentials.contains(['/', '?']) {
            return Err(
                "it is ambiguous; percent-encode any @, / or ? in the user name, password \
                        or options, as %40, %2F or %3F"
                    .into(),
            );
        }
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let (mut mode, mut schema) = (variable("PGSSLMODE"), "zenzip".to_string());
        let (mut roots, mut certificate, mut key) = (variable("PGSSLROOTCERT"), None, None);
        let mut others = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair
                .split_once('=')
                .ok_or("an option has no value; percent-encode any & as %26")?;
            let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
            match name {
                "sslmode" | "ssl" => mode = Some(value),
                "sslrootcert" => roots = Some(value),
                "sslcert" => certificate = Some(PathBuf::from(value)),
                "sslkey" => key = Some(PathBuf::from(value)),
                "schema" => schema = value,
                _ => others.push(pair),
            }
        }

        let query =
            if others.is_empty() { String::new() } else { format!("?{}", others.join("&")) };
        let mut config: Config =
            format!("postgresql://{base}{query}").parse().map_err(|error| super::causes(&error))?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            config.host(variable("PGHOST").unwrap_or(DEFAULT_HOST.into()));
        }
        if let ([], Some(port)) = (config.get_ports(), variable("PGPORT")) {
            config.port(port.parse().map_err(|_| "PGPORT is not a port number")?);
        }
        if let (None, Some(user)) = (config.get_user(), variable("PGUSER")) {
            config.user(user);
        }
        if let (None, Some(database)) = (config.get_dbname(), variable("PGDATABASE")) {
            config.dbname(database);
        }
        if let (None, Some(password)) = (config.get_password(), variable("PGPASSWORD")) {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("zenzip");
        }
        config.keepalives_idle(config.get_keepalives_idle().min(Duration::from_secs(30)));

        let system_roots = roots.as_deref() == Some("system");
        let (ssl_mode, verify) = match mode.as_deref() {
            None if system_roots => (SslMode::Require, Verify::Full),
            Some("disable") => (SslMode::Disable, Verify::Nothing),
            None | Some("allow" | "prefer") => (SslMode::Prefer, Verify::Nothing),
            // As in libpq, naming a root certificate asks for it to be checked.
            Some("require" | "true") if roots.is_none() => (SslMode::Require, Verify::Nothing),
            Some("require" | "true" | "verify-ca") if !system_roots => {
                (SslMode::Require, Verify::Issuer)
            }
            Some("require" | "true" | "verify-ca" | "verify-full") => {
                (SslMode::Require, Verify::Full)
            }
            Some(_) => {
                return Err(
                    "sslmode must be disable, allow, prefer, require, verify-ca or verify-full"
                        .into(),
                );
            }
        };
        if verify == Verify::Issuer && roots.is_none() {
            return Err(
                "sslmode=verify-ca needs sslrootcert, or any public certificate would pass".into(),
            );
        }
        config.ssl_mode(ssl_mode);

        let plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        if !(1..=63).contains(&schema.len()) || !schema.chars().all(plain) {
            return Err("schema must be 1 to 63 letters, digits, hyphens or underscores".into());
        }
        if certificate.is_some() != key.is_some() {
            return Err("sslcert and sslkey go together".into());
        }
        let roots = roots.filter(|_| !system_roots).map(PathBuf::from);
        Ok(Server { config, tls: Tls { verify, roots, identity: certificate.zip(key) }, schema })
    }
}

const DEFAULT_HOST: &str =
    if cfg!(target_os = "linux") { "/var/run/postgresql" } else { "localhost" };

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let config = &self.config;
        let user = config.get_user().map(|user| format!("{user}@")).unwrap_or_default();
        let host = match config.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            #[cfg(unix)]
            Some(Host::Unix(folder)) => format!("[{}]", folder.display()),
            None => String::new(),
        };
        let port = config.get_ports().last().unwrap_or(&5432);
        write!(f, "postgresql://{user}{host}:{port}/{}", config.get_dbname().unwrap_or_default())?;
        if self.schema != "zenzip" {
            write!(f, "?schema={}", self.schema)?;
        }
        Ok(())
    }
}
