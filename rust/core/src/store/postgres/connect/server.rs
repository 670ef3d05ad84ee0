//! A store's connection options, checked.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::ChannelBinding;

use super::environment::Environment;
use super::greeting::Methods;
use super::host::Host;
use super::options::Options;
use super::socket::Tcp;
use super::syntax::{self, Pairs};
use super::target::Target;
use super::tls::Tls;
use crate::error::{Checked, Error, Result};

/// It prints without its password.
pub struct Server {
    pub schema: String,
    /// Whether a connection has a server session to itself, if the options say.
    pub own_session: Option<bool>,
    pub(super) hosts: Vec<Host>,
    pub(super) shuffle_hosts: bool,
    pub(super) connect_timeout: Option<Duration>,
    pub(super) target: Target,
    pub(super) tcp: Tcp,
    pub(super) tls: Tls,
    /// What the driver needs in order to log in.
    pub(super) login: Config,
    pub(super) methods: Methods,
    pub(super) password_file: Option<PathBuf>,
}

impl Server {
    /// Takes the part after `postgresql://`.
    pub fn from_url(url: &str, sqlalchemy: bool) -> Result<Server> {
        Server::parse("URL", syntax::url(url, sqlalchemy))
    }

    pub fn from_key_values(text: &str) -> Result<Server> {
        Server::parse("connection string", syntax::key_values(text))
    }

    fn parse(form: &str, pairs: Checked<Pairs>) -> Result<Server> {
        pairs.and_then(|pairs| Server::read(pairs, &Environment::current())).map_err(|cause| {
            Error::Unusable(format!("the PostgreSQL {form} cannot be used: {cause}"))
        })
    }

    fn read(pairs: Pairs, environment: &Environment) -> Checked<Server> {
        let mut options = Options::gather(pairs, environment)?;
        let timeout = options.number("connect_timeout")?.filter(|seconds| *seconds > 0);
        let balancing = [("disable", false), ("random", true)];
        let server = Server {
            schema: schema(&mut options)?,
            own_session: own_session(&mut options)?,
            hosts: Host::list(&mut options)?,
            shuffle_hosts: options.choice("load_balance_hosts", &balancing)?.unwrap_or(false),
            connect_timeout: timeout.map(|seconds| Duration::from_secs(seconds.into())),
            target: Target::read(&mut options)?,
            tcp: Tcp::read(&mut options)?,
            tls: Tls::read(&mut options, environment)?,
            login: login(&mut options)?,
            methods: Methods::read(&mut options)?,
            password_file: options.path("passfile")?.or(environment.password_file()),
        };
        accept_what_holds_anyway(&mut options)?;
        if !server.hosts.iter().any(Host::is_socket) {
            options.dismiss(&["requirepeer"]);
        }
        options.refuse_rest()?;
        Ok(server)
    }
}

fn schema(options: &mut Options) -> Checked<String> {
    let must = "1 to 63 letters, digits, hyphens or underscores";
    let plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    // An empty name must not fall back on the default, which is another store.
    if options.is_empty("schema") {
        return Err(format!("schema must be {must}"));
    }
    let name = options.parsed("schema", must, |name| {
        (name.len() <= 63 && name.chars().all(plain)).then(|| name.to_string())
    })?;
    Ok(name.unwrap_or("zenzip".into()))
}

fn own_session(options: &mut Options) -> Checked<Option<bool>> {
    let mode = options.choice("pool_mode", &[("session", true), ("transaction", false)])?;
    let pooled = options.choice("pgbouncer", &[("true", true), ("false", false)])?;
    Ok(mode.or((pooled == Some(true)).then_some(false)))
}

fn login(options: &mut Options) -> Checked<Config> {
    let mut config = Config::new();
    options.text("user")?.map(|user| config.user(user));
    options.bytes("password").map(|password| config.password(password));
    options.text("dbname")?.map(|database| config.dbname(database));
    options.text("options")?.map(|settings| config.options(settings));
    let name = options.text("application_name")?.or(options.text("fallback_application_name")?);
    config.application_name(name.unwrap_or("zenzip".into()));
    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    options.choice("channel_binding", &bindings)?.map(|binding| config.channel_binding(binding));
    Ok(config)
}

fn accept_what_holds_anyway(options: &mut Options) -> Checked<()> {
    let utf8 = ["UTF8", "UTF-8", "UTF_8", "UNICODE", "auto"];
    options.only("client_encoding", &utf8, "zenzip sends and reads UTF-8")?;
    options.only("gssencmode", &["disable", "prefer"], "GSSAPI is not supported")?;
    options.only("replication", &["0", "false", "off", "no"], "zenzip runs ordinary queries")?;
    options.only("min_protocol_version", &["3.0"], "zenzip speaks that version")?;
    options.only("max_protocol_version", &["3.0", "3.2", "latest"], "zenzip speaks 3.0")?;
    // They shape only a GSSAPI login, which is refused when a server asks for one.
    options.dismiss(&["krbsrvname", "gsslib", "gssdelegation"]);
    Ok(())
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let user = self.login.get_user().map(|user| format!("{user}@")).unwrap_or_default();
        let hosts = Vec::from_iter(self.hosts.iter().map(Host::to_string)).join(",");
        write!(f, "postgresql://{user}{hosts}/{}", self.login.get_dbname().unwrap_or_default())?;
        if self.schema != "zenzip" {
            write!(f, "?schema={}", self.schema)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The store as it prints, or its refusal. `variables` is like `PGHOST=a PGPORT=1`.
    fn read(text: &str, variables: &str) -> String {
        let variables = variables.split_whitespace().filter_map(|it| it.split_once('='));
        let variables = variables.map(|(name, value)| (name.into(), value.into())).collect();
        let pairs = match text.strip_prefix("//") {
            Some(url) => syntax::url(url, false),
            None => syntax::key_values(text),
        };
        let server = pairs.and_then(|it| Server::read(it, &Environment { variables, home: None }));
        server.map_or_else(|cause| cause, |server| server.to_string().replace("postgresql:", ""))
    }

    #[test]
    fn the_last_mention_wins_and_variables_fill_the_gaps() {
        for (text, variables, expected) in [
            ("//a:1/d?host=/run&port=2&dbname=e", "", "//[/run]:2/e"),
            ("//a", "PGHOST=b PGPORT=2 PGUSER=u PGDATABASE=d", "//u@a:2/d"),
            ("//", "PGHOST=a,::1 PGPORT=1,2", "//a:1,[::1]:2/"),
            ("//a:1,b", "PGPORT=2", "//a:1,b:5432/"),
            ("host=a,b port=1 user=''", "PGUSER=u", "//a:1,b:1/"),
            ("hostaddr=127.0.0.1", "", "//127.0.0.1:5432/"),
            ("host=a gssencmode=disable", "PGGSSENCMODE=require PGSSLMODE=", "//a:5432/"),
        ] {
            assert_eq!(read(text, variables), expected, "{text}");
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        for (text, variables, expected) in [
            ("gssencmode=require", "", "gssencmode must be disable or prefer, since"),
            ("host=a", "PGCLIENTENCODING=LATIN1", "client_encoding (from PGCLIENTENCODING) must"),
            ("host=a sslmode=verify-full", "PGSSLCRL=x", "sslcrl (from PGSSLCRL) is not supported"),
            ("host=/run requirepeer=me", "", "requirepeer is not supported"),
            ("oauth_issuer=x", "", "oauth_issuer is not supported"),
            ("sslmode=''", "PGSSLMODE=require", "sslmode must be"),
            ("schema=''", "", "schema must be"),
            ("sslnegotiation=direct", "", "sslnegotiation=direct needs"),
            ("sslrootcert=system sslmode=prefer", "", "sslrootcert=system needs"),
            ("require_auth=md5,!password", "", "require_auth must be"),
            ("ssl_max_protocol_version=TLSv1.1", "", "ssl_min_protocol_version and"),
            ("host=a,b port=1,2,3", "", "port must list"),
            ("host=a,b hostaddr=::1", "", "host and hostaddr must"),
            ("keepalives_count=many", "", "keepalives_count must be a whole number"),
            ("//a?user=a%00b", "", "user holds a NUL"),
        ] {
            let refusal = read(text, variables);
            assert!(refusal.starts_with(expected), "{text}: {refusal}");
        }
    }

    #[test]
    fn a_misplaced_password_is_never_shown() {
        for (text, variables) in [
            ("//me:secret/db", ""),
            ("//me:a@secret@h", ""),
            ("//me:1/secret@h", ""),
            ("//me:1/a?secret=b@h", ""),
            ("//me:a@b?secret@h", ""),
            ("//h:1?pasword=a@secret", ""),
            ("//h?password=a&secret=b", ""),
            ("//h?sslrootcert=a;password=secret", ""),
            ("//h?user=me;pwd=secret", ""),
            ("host= password=secret", ""),
            ("host=me:secret@h", ""),
            ("password=a secret", ""),
            ("password=a secret user=me", ""),
            ("password=a secret=b", ""),
            ("service=a;password=secret", ""),
            ("host=h", "PGDATABASE=postgresql://me:secret@h"),
        ] {
            let shown = read(text, variables);
            assert!(!shown.contains("secret") && !shown.starts_with("//"), "{text}: {shown}");
        }
    }
}
