//! Watches a login for what the driver keeps to itself: its method, and the backend's pid.

use std::sync::{Arc, OnceLock};

use super::options::Options;
use crate::error::Checked;

/// The login methods, by their names in `require_auth`.
const METHODS: [&str; 7] = ["none", "password", "md5", "scram-sha-256", "gss", "sspi", "oauth"];

/// The methods that `require_auth` allows.
#[derive(Clone)]
pub struct Methods(Vec<&'static str>);

impl Methods {
    pub fn read(options: &mut Options) -> Checked<Methods> {
        let must = format!("a list of {}, with a ! before all or none", METHODS.join(", "));
        let allowed = options.parsed("require_auth", &must, |list| {
            let negated = list.starts_with('!');
            let names = list.split(',').map(|item| {
                let name = if negated { item.strip_prefix('!')? } else { item };
                METHODS.contains(&name).then_some(name)
            });
            let names = names.collect::<Option<Vec<_>>>()?;
            Some(METHODS.into_iter().filter(|method| names.contains(method) != negated).collect())
        })?;
        Ok(Methods(allowed.unwrap_or(METHODS.into())))
    }
}

pub struct Greeting {
    methods: Methods,
    /// Why there is no password to give, if there is none.
    no_password: Option<String>,
    pid: Arc<OnceLock<i32>>,
    challenged: bool,
    unread: Vec<u8>,
}

impl Greeting {
    pub fn new(methods: Methods, no_password: Option<String>, pid: Arc<OnceLock<i32>>) -> Greeting {
        Greeting { methods, no_password, pid, challenged: false, unread: Vec::new() }
    }

    /// Takes the next bytes from the server, and gives itself back unless the login is over.
    /// An error comes before the driver sees the request, and so before any password is sent.
    pub fn read(mut self, bytes: &[u8]) -> Checked<Option<Greeting>> {
        self.unread.extend(bytes);
        while let Some((tag, body)) = self.next_message() {
            match (tag, body.split_first_chunk()) {
                (b'R', Some((code, rest))) => self.check(i32::from_be_bytes(*code), rest)?,
                (b'K', Some((pid, _))) => drop(self.pid.set(i32::from_be_bytes(*pid))),
                (b'Z', _) => return Ok(None),
                _ => {}
            }
        }
        Ok(Some(self))
    }

    /// A message is a tag, a length that counts itself, and a body.
    fn next_message(&mut self) -> Option<(u8, Vec<u8>)> {
        let (tag, rest) = self.unread.split_first()?;
        let length = u32::from_be_bytes(*rest.first_chunk()?) as usize;
        let message = (*tag, rest.get(4..length)?.to_vec());
        self.unread.drain(..=length);
        Some(message)
    }

    fn check(&mut self, request: i32, detail: &[u8]) -> Checked<()> {
        let method = match request {
            0 if !self.challenged => "none",
            3 => "password",
            5 => "md5",
            7 => "gss",
            9 => "sspi",
            10 if detail.starts_with(b"OAUTHBEARER\0\0") => "oauth",
            10 => "scram-sha-256",
            _ => return Ok(()),
        };
        self.challenged = true;
        match (method, &self.no_password) {
            _ if !self.methods.0.contains(&method) => {
                Err(format!("its login method is {method}, which require_auth rules out"))
            }
            ("gss" | "sspi" | "oauth", _) => {
                Err(format!("its login method is {method}, which is not supported"))
            }
            ("none", _) | (_, None) => Ok(()),
            (_, Some(cause)) => Err(format!("it asks for a password, and {cause}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MD5: &[u8] = b"R\0\0\0\x0c\0\0\0\x05salt";
    const WELCOME: &[u8] = b"R\0\0\0\x08\0\0\0\0K\0\0\0\x0c\0\0\x01\x02key!Z\0\0\0\x05I";

    fn greet(allowed: &'static str, bytes: &[u8], at_once: usize) -> Checked<Option<i32>> {
        let pid = Arc::new(OnceLock::new());
        let mut greeting = Some(Greeting::new(Methods(vec![allowed]), None, pid.clone()));
        for chunk in bytes.chunks(at_once) {
            greeting = greeting.expect("the login is not over").read(chunk)?;
        }
        assert!(greeting.is_none());
        Ok(pid.get().copied())
    }

    #[test]
    fn a_login_is_followed_however_it_is_split() {
        for at_once in 1..50 {
            assert_eq!(greet("md5", &[MD5, WELCOME].concat(), at_once), Ok(Some(258)));
            assert_eq!(greet("none", WELCOME, at_once), Ok(Some(258)));
            assert!(greet("md5", WELCOME, at_once).is_err());
            assert!(greet("none", &[MD5, WELCOME].concat(), at_once).is_err());
        }
    }
}
