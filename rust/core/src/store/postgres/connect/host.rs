//! The hosts that `host`, `hostaddr` and `port` list.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use super::options::Options;
use crate::error::Checked;

const DEFAULT: &str = if cfg!(target_os = "linux") { "/var/run/postgresql" } else { "localhost" };

pub struct Host {
    /// A DNS name, an IP address or a socket folder.
    pub name: String,
    /// Where to connect, without looking the name up.
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl Host {
    pub fn list(options: &mut Options) -> Checked<Vec<Host>> {
        let names = options.list("host", "host names, IP addresses or socket folders", |name| {
            (is_socket(name) || is_network_name(name)).then(|| name.to_string())
        })?;
        let addresses = options.list("hostaddr", "IP addresses", |address| match address {
            "" => Some(None),
            _ => address.parse::<IpAddr>().ok().map(Some),
        })?;
        let ports = options.list("port", "from 1 to 65535", |port| match port.trim() {
            "" => Some(5432),
            port => port.parse().ok().filter(|port| *port != 0),
        })?;

        let count = names.len().max(addresses.len()).max(1);
        if ![names.len(), addresses.len()].iter().all(|length| [0, count].contains(length)) {
            return Err("host and hostaddr must list as many items as each other".into());
        }
        if ![0, 1, count].contains(&ports.len()) {
            return Err("port must list one port, or one for each host".into());
        }
        let host = |at: usize| {
            let address = addresses.get(at).copied().flatten();
            let name = names.get(at).filter(|name| !name.is_empty()).cloned();
            Host {
                name: name.or(address.map(|it| it.to_string())).unwrap_or(DEFAULT.into()),
                address,
                port: ports.get(at).or(ports.first()).copied().unwrap_or(5432),
            }
        };
        Ok((0..count).map(host).collect())
    }

    pub fn is_socket(&self) -> bool {
        self.address.is_none() && is_socket(&self.name)
    }

    /// Without a socket folder that `hostaddr` overrides, or an IPv6 zone.
    pub fn name_for_tls(&self) -> String {
        match self.address {
            Some(address) if is_socket(&self.name) => address.to_string(),
            _ => without_zone(&self.name).into(),
        }
    }

    pub fn name_in_password_file(&self) -> &str {
        if self.name == DEFAULT { "localhost" } else { &self.name }
    }
}

/// A leading `@` stands for Linux's abstract namespace.
fn is_socket(name: &str) -> bool {
    name.starts_with(['/', '@'])
}

/// Anything else may be a misplaced password, and must not reach a resolver or a log.
fn is_network_name(name: &str) -> bool {
    name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
        || without_zone(name).parse::<Ipv6Addr>().is_ok()
}

fn without_zone(name: &str) -> &str {
    name.split_once('%').map_or(name, |(address, _)| address)
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match is_socket(&self.name) || self.name.contains(':') {
            true => write!(f, "[{}]:{}", self.name, self.port),
            false => write!(f, "{}:{}", self.name, self.port),
        }
    }
}
