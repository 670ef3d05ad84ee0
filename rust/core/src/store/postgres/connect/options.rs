//! The options of one store: from its string, else its service, else the environment.
//!
//! Whoever honours an option takes it out, and what is left is refused. So none is overlooked.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::environment::Environment;
use super::service;
use super::syntax::{AMBIGUOUS, Pairs};
use crate::error::Checked;

/// Each option, and the variable that stands in for it.
const OPTIONS: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("client_encoding", Some("PGCLIENTENCODING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("gssdelegation", Some("PGGSSDELEGATION")),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("gsslib", Some("PGGSSLIB")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("krbsrvname", Some("PGKRBSRVNAME")),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("max_protocol_version", Some("PGMAXPROTOCOLVERSION")),
    ("min_protocol_version", Some("PGMINPROTOCOLVERSION")),
    ("oauth_client_id", None),
    ("oauth_client_secret", None),
    ("oauth_issuer", None),
    ("oauth_scope", None),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("replication", None),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("scram_client_key", None),
    ("scram_server_key", None),
    ("service", Some("PGSERVICE")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcompression", Some("PGSSLCOMPRESSION")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslkeylogfile", None),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslpassword", None),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
    // Other spellings of the above. `PGSSLMODE` is read first, and so beats `PGREQUIRESSL`.
    ("keepalives_retries", None),
    ("requiressl", Some("PGREQUIRESSL")),
    ("ssl", None),
    // These are not libpq's.
    ("pgbouncer", None),
    ("pool_mode", None),
    ("schema", None),
];

pub fn is_option(name: &str) -> bool {
    OPTIONS.iter().any(|(known, _)| *known == name)
}

pub struct Options(BTreeMap<String, Given>);

struct Given {
    value: Vec<u8>,
    /// The option's name for messages, with where it came from.
    label: String,
}

impl Options {
    pub fn gather(pairs: Pairs, environment: &Environment) -> Checked<Options> {
        let mut options = Options(BTreeMap::new());
        for (name, value) in pairs.into_iter().rev() {
            options.fill(&name, value, None)?;
        }
        let service = options.text("service")?.or_else(|| {
            environment.variable("PGSERVICE").map(|name| name.to_string_lossy().into())
        });
        if let Some(service) = service {
            let (file, pairs) = service::find(&service, environment)?;
            for (name, value) in pairs {
                options.fill(&name, value, Some(&file.display().to_string()))?;
            }
        }
        for &(name, variable) in OPTIONS.iter().filter(|(name, _)| *name != "service") {
            if let Some(value) = variable.and_then(|variable| environment.variable(variable)) {
                options.fill(name, value.as_encoded_bytes().into(), variable)?;
            }
        }
        Ok(options)
    }

    /// Sets an option, unless it is set already.
    fn fill(&mut self, name: &str, value: Vec<u8>, source: Option<&str>) -> Checked<()> {
        let label = source.map_or(name.into(), |source| format!("{name} (from {source})"));
        let (name, value) = match (name, value.as_slice()) {
            ("ssl", b"true") | ("requiressl", [b'1', ..]) => ("sslmode", b"require".into()),
            ("requiressl", _) => ("sslmode", b"prefer".into()),
            ("ssl", _) => ("sslmode", value),
            ("keepalives_retries", _) => ("keepalives_count", value),
            _ => (name, value),
        };
        if self.0.contains_key(name) {
            return Ok(());
        }
        if value.contains(&0) {
            return Err(format!("{label} holds a NUL character"));
        }
        if !name.ends_with("password") && may_hold_password(&value) {
            return Err(format!("{label} may hold a password, so {AMBIGUOUS}"));
        }
        self.0.insert(name.into(), Given { value, label });
        Ok(())
    }

    /// An empty value asks for the default.
    fn take(&mut self, name: &str) -> Option<Given> {
        debug_assert!(is_option(name));
        self.0.remove(name).filter(|given| !given.value.is_empty())
    }

    pub fn is_empty(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|given| given.value.is_empty())
    }

    pub fn bytes(&mut self, name: &str) -> Option<Vec<u8>> {
        self.take(name).map(|given| given.value)
    }

    /// Reads a value with `parse`, or else says what it `must` be.
    pub fn parsed<T>(
        &mut self,
        name: &str,
        must: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Checked<Option<T>> {
        let Some(Given { value, label }) = self.take(name) else { return Ok(None) };
        let parsed = str::from_utf8(&value).ok().and_then(parse);
        parsed.map(Some).ok_or_else(|| format!("{label} must be {must}"))
    }

    pub fn text(&mut self, name: &str) -> Checked<Option<String>> {
        self.parsed(name, "UTF-8", |text| Some(text.into()))
    }

    pub fn path(&mut self, name: &str) -> Checked<Option<PathBuf>> {
        Ok(self.text(name)?.map(PathBuf::from))
    }

    /// A negative number counts as zero.
    pub fn number(&mut self, name: &str) -> Checked<Option<u32>> {
        self.parsed(name, "a whole number", |text| {
            text.trim().parse().ok().map(|number: i32| number.max(0).unsigned_abs())
        })
    }

    /// Items parted by commas.
    pub fn list<T>(
        &mut self,
        name: &str,
        must: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Checked<Vec<T>> {
        let list = self.parsed(name, must, |text| text.split(',').map(parse).collect())?;
        Ok(list.unwrap_or_default())
    }

    /// An empty choice is refused, or an unset shell variable could weaken `sslmode`.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Checked<Option<T>> {
        let Some(Given { value, label }) = self.0.remove(name) else { return Ok(None) };
        let chosen = choices.iter().find(|(word, _)| word.as_bytes().eq_ignore_ascii_case(&value));
        chosen.map(|(_, meaning)| Some(*meaning)).ok_or_else(|| {
            let words = Vec::from_iter(choices.iter().map(|(word, _)| *word));
            format!("{label} must be {}", either(&words))
        })
    }

    /// Accepts the values that describe what zenzip does anyway.
    pub fn only(&mut self, name: &str, words: &[&str], reason: &str) -> Checked<()> {
        let must = format!("{}, since {reason}", either(words));
        let is_listed = |text: &str| words.iter().any(|word| word.eq_ignore_ascii_case(text));
        self.parsed(name, &must, |text| is_listed(text).then_some(())).map(drop)
    }

    /// Accepts options that have no bearing on this connection in libpq either.
    pub fn dismiss(&mut self, names: &[&str]) {
        self.0.retain(|name, _| !names.contains(&name.as_str()));
    }

    pub fn refuse_rest(self) -> Checked<()> {
        match self.0.values().find(|given| !given.value.is_empty()) {
            Some(given) => Err(format!("{} is not supported", given.label)),
            None => Ok(()),
        }
    }
}

/// Messages show hosts, names and paths, and the server's may show any other value.
fn may_hold_password(value: &[u8]) -> bool {
    let text = String::from_utf8_lossy(value).to_lowercase().replace(' ', "");
    text.contains("password=")
        || text.contains("pwd=")
        || text.contains("://") && text.contains('@')
}

fn either(words: &[&str]) -> String {
    match words {
        [most @ .., last] if !most.is_empty() => format!("{} or {last}", most.join(", ")),
        _ => words.concat(),
    }
}
