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
        // Such an @ would push part of the password into the host or the database, and into logs.
        let (credentials, place) = url.split_once('@').unwrap_or(("", url));
        if place.contains('@') || credentials.contains(['/', '?']) {
            return Err(AMBIGUOUS.into());
        }
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let mut options = Options::split(query)?;
        let mut config = options.connect_to(base)?;
        fill_from_environment(&mut config);
        config.keepalives_idle(config.get_keepalives_idle().min(Duration::from_secs(30)));
        let tls = options.tls(&mut config)?;

        let schema = options.take("schema").unwrap_or("zenzip".into());
        let plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
        if !(1..=63).contains(&schema.len()) || !schema.chars().all(plain) {
            return Err("schema must be 1 to 63 letters, digits, hyphens or underscores".into());
        }
        Ok(Server { config, tls, schema })
    }
}

const AMBIGUOUS: &str = "it is ambiguous; options follow a ? and are joined by &, and any @, /, ? \
                         or & in a name or password is percent-encoded, as %40, %2F, %3F or %26";
const OURS: [&str; 6] = ["sslmode", "ssl", "sslrootcert", "sslcert", "sslkey", "schema"];

/// A URL's options, still percent-encoded.
struct Options<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Options<'a> {
    fn split(query: &'a str) -> Checked<Options<'a>> {
        let pairs = query.split('&').filter(|pair| !pair.is_empty());
        Ok(Options(pairs.map(|pair| pair.split_once('=')).collect::<Option<_>>().ok_or(AMBIGUOUS)?))
    }

    fn take(&mut self, name: &str) -> Option<String> {
        let (_, value) = self.0.extract_if(.., |(given, _)| *given == name).last()?;
        Some(percent_decode_str(value).decode_utf8_lossy().into_owned())
    }

    /// Has the driver read the URL, without the options that it does not know.
    fn connect_to(&self, base: &str) -> Checked<Config> {
        let has = |wanted| self.0.iter().any(|(name, _)| *name == wanted);
        let theirs = self.0.iter().filter(|(name, _)| !OURS.contains(name));
        let mut query = Vec::from_iter(theirs.map(|(name, value)| format!("{name}={value}")));

        // The driver would give a host without a port 5432, whatever the environment says.
        let (authority, database) = base.split_at(base.find('/').unwrap_or(base.len()));
        let host = authority.rsplit('@').next().unwrap_or_default();
        let mut port = variable("PGPORT").filter(|_| !has("port") && !host.contains(':'));
        query.extend(port.take_if(|_| host.is_empty()).map(|port| format!("port={port}")));
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();

        let url = format!("postgresql://{authority}{port}{database}?{}", query.join("&"));
        let config: Config =
            url.trim_end_matches('?').parse().map_err(|error| match super::causes(&error) {
                // An unknown option's name may be the rest of the password.
                cause if has("password") && cause.contains("unknown option") => {
                    format!("an option is unknown, or {AMBIGUOUS}")
                }
                cause => cause,
            })?;
        let names = [config.get_user(), config.get_dbname(), Some(host)];
        let hides_password =
            names.into_iter().flatten().any(|name| name.to_lowercase().contains("password="));
        if hides_password || config.get_user().is_some_and(|user| user.contains(':')) {
            return Err(AMBIGUOUS.into());
        }
        Ok(config)
    }

    fn tls(&mut self, config: &mut Config) -> Checked<Tls> {
        let mode = self.take("sslmode").or(self.take("ssl")).or(variable("PGSSLMODE"));
        let mut roots = self.take("sslrootcert").or(variable("PGSSLROOTCERT"));
        let system_roots = roots.take_if(|roots| roots == "system").is_some();
        let (ssl_mode, verify) = match mode.as_deref() {
            None | Some("require" | "true" | "verify-ca") if system_roots => {
                (SslMode::Require, Verify::Full)
            }
            Some("disable") => (SslMode::Disable, Verify::Nothing),
            None | Some("allow" | "prefer") => (SslMode::Prefer, Verify::Nothing),
            // As in libpq, naming a root certificate asks for it to be checked.
            Some("require" | "true" | "verify-ca") if roots.is_some() => {
                (SslMode::Require, Verify::Issuer)
            }
            Some("require" | "true") => (SslMode::Require, Verify::Nothing),
            Some("verify-full") => (SslMode::Require, Verify::Full),
            Some("verify-ca") => {
                return Err(
                    "verify-ca needs sslrootcert, or any public certificate would pass".into()
                );
            }
            Some(_) => {
                return Err(
                    "sslmode must be disable, allow, prefer, require, verify-ca or verify-full"
                        .into(),
                );
            }
        };
        config.ssl_mode(ssl_mode);
        let identity = match (self.take("sslcert"), self.take("sslkey")) {
            (Some(certificate), Some(key)) => Some((certificate.into(), key.into())),
            (None, None) => None,
            _ => return Err("sslcert and sslkey go together".into()),
        };
        Ok(Tls { verify, roots: roots.map(PathBuf::from), identity })
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn fill_from_environment(config: &mut Config) {
    if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
        config.host(variable("PGHOST").unwrap_or(DEFAULT_HOST.into()));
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
        let port = config.get_ports().first().unwrap_or(&5432);
        write!(f, "postgresql://{user}{host}:{port}/{}", config.get_dbname().unwrap_or_default())?;
        if self.schema != "zenzip" {
            write!(f, "?schema={}", self.schema)?;
        }
        Ok(())
    }
}
