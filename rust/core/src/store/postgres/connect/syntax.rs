//! Splits a URL or a `key=value` string into options.
//!
//! A password with a stray separator spills into its neighbours. So no message here quotes a value,
//! and a URL that could be read two ways is refused.

use percent_encoding::percent_decode_str;

use super::options::is_option;
use crate::error::Checked;

/// Names and values, in the order given. A password need not be UTF-8.
pub type Pairs = Vec<(String, Vec<u8>)>;

pub const AMBIGUOUS: &str = "it is ambiguous; in a URL, options follow a ? and are joined by &, and \
    any @, /, ? or & in a name or password is percent-encoded, as %40, %2F, %3F or %26; in a \
    key=value string, options are parted by spaces, and a value with a space goes in single quotes";

/// Takes the part after `postgresql://`. SQLAlchemy's URLs list hosts by repeating `host=`.
pub fn url(text: &str, sqlalchemy: bool) -> Checked<Pairs> {
    let has_query = |start: &str| start.split_once('?').is_some_and(|(_, rest)| rest.contains('='));
    let (login, rest) = text
        .split_once('@')
        .filter(|(login, _)| !login.contains('/') && !has_query(login))
        .unwrap_or(("", text));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    if place.contains('@') || decode(user).iter().any(|byte| b":?".contains(byte)) {
        return Err(AMBIGUOUS.into());
    }
    let (hosts, database) = place.split_once('/').unwrap_or((place, ""));

    let mut pairs = hosts_and_ports(hosts.split(','))?;
    for (name, value) in [("user", user), ("password", password), ("dbname", database)] {
        pairs.extend((!value.is_empty()).then(|| (name.into(), decode(value))));
    }
    let mut options = Pairs::new();
    for option in query.split('&').filter(|option| !option.is_empty()) {
        let (name, value) = option.split_once('=').ok_or(AMBIGUOUS)?;
        options.push((String::from_utf8_lossy(&decode(name)).into(), decode(value)));
    }
    refuse_unknown(&options, query.contains('@'))?;
    if sqlalchemy {
        let hosts = options.extract_if(.., |(name, _)| name == "host");
        let hosts = Vec::from_iter(hosts.map(|(_, host)| percent_escape(&host)));
        pairs.extend(hosts_and_ports(hosts.iter().map(String::as_str))?);
    }
    pairs.extend(options);
    Ok(pairs)
}

fn decode(text: &str) -> Vec<u8> {
    percent_decode_str(text).collect()
}

/// A decoded host, spelled as it would be before the URL's path.
fn percent_escape(host: &[u8]) -> String {
    let host = String::from_utf8_lossy(host).replace('%', "%25");
    let has_port = host.starts_with('[') || host.matches(':').count() == 1;
    if has_port && !host.starts_with('/') { host } else { host.replace(':', "%3A") }
}

/// From `a:1`, `[::1]` and the like, to the lists that the `host` and `port` options hold.
fn hosts_and_ports<'a>(places: impl Iterator<Item = &'a str>) -> Checked<Pairs> {
    let split = |place: &'a str| match place.strip_prefix('[') {
        None => Some(place.split_once(':').unwrap_or((place, ""))),
        Some(rest) => match rest.split_once(']').filter(|(host, _)| !host.is_empty())? {
            (host, "") => Some((host, "")),
            (host, port) => Some((host, port.strip_prefix(':')?)),
        },
    };
    let (hosts, ports): (Vec<_>, Vec<_>) =
        places.map(split).collect::<Option<_>>().ok_or("an IPv6 host is written as [::1]:5432")?;
    let given = [("host", hosts), ("port", ports)]
        .into_iter()
        .filter(|(_, list)| list.iter().any(|item| !item.is_empty()));
    Ok(given.map(|(name, list)| (name.into(), decode(&list.join(",")))).collect())
}

/// Such as `host = db password = 'it\'s'`.
pub fn key_values(text: &str) -> Checked<Pairs> {
    let (mut pairs, mut rest) = (Pairs::new(), text.trim_ascii_start());
    while !rest.is_empty() {
        let (name, after) = rest.split_once('=').ok_or(AMBIGUOUS)?;
        let (value, after) = value(after.trim_ascii_start())?;
        pairs.push((name.trim_ascii_end().into(), value.into()));
        rest = after.trim_ascii_start();
    }
    refuse_unknown(&pairs, false)?;
    Ok(pairs)
}

/// The value at the start of `text`, and what follows it.
fn value(text: &str) -> Checked<(String, &str)> {
    let quoted = text.strip_prefix('\'');
    let (mut value, mut rest) = (String::new(), quoted.unwrap_or(text).chars());
    loop {
        match (rest.next(), quoted.is_some()) {
            (Some('\\'), _) => value.extend(rest.next()),
            (None, true) => return Err("a quoted value has no closing quote".into()),
            (Some('\''), true) | (None, false) => break,
            (Some(space), false) if space.is_ascii_whitespace() => break,
            (Some(other), _) => value.push(other),
        }
    }
    Ok((value, rest.as_str()))
}

/// Names the first unknown option, unless its name may be part of a password.
fn refuse_unknown(pairs: &Pairs, may_be_password: bool) -> Checked<()> {
    let Some(at) = pairs.iter().position(|(name, _)| !is_option(name)) else { return Ok(()) };
    let name = &pairs[at].0;
    let follows_password = pairs[..at].iter().any(|(name, _)| name.ends_with("password"));
    let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    Err(match is_word && !follows_password && !may_be_password {
        true => format!("{name} is not a connection option"),
        false => format!("option number {} is unknown, or {AMBIGUOUS}", at + 1),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn show(pairs: Checked<Pairs>) -> String {
        let show = |(name, value): &(String, Vec<u8>)| format!("{name}={}", value.escape_ascii());
        pairs.map_or_else(|cause| cause, |all| Vec::from_iter(all.iter().map(show)).join("|"))
    }

    #[test]
    fn urls_are_split() {
        for (text, expected) in [
            ("", ""),
            ("me:p%40%e9@h:1/d%2Fb", r"host=h|port=1|user=me|password=p@\xe9|dbname=d/b"),
            ("me:a?b:c@h", "host=h|user=me|password=a?b:c"),
            ("a:1,[::1],[::2]:3", "host=a,::1,::2|port=1,,3"),
            (":1", "port=1"),
            ("%2Frun/d", "host=/run|dbname=d"),
            ("h/d?user=me@srv&port=2", "host=h|dbname=d|user=me@srv|port=2"),
            ("h:1?user=me@srv", "host=h|port=1|user=me@srv"),
            ("?options=-c%20a=b+c&host=", "options=-c a=b+c|host="),
            ("[::1", "an IPv6 host is written as [::1]:5432"),
            ("h?sslmod=require", "sslmod is not a connection option"),
        ] {
            assert_eq!(show(url(text, false)), expected, "{text}");
        }
    }

    #[test]
    fn sqlalchemy_lists_hosts_by_repeating_the_option() {
        for (text, expected) in [
            ("?host=a:1&host=b%3A2", "host=a,b|port=1,2"),
            ("?host=a,b&port=1,2", "host=a,b|port=1,2"),
            ("?host=/cloudsql/a:b:c", "host=/cloudsql/a:b:c"),
            ("?host=::1", "host=::1"),
        ] {
            assert_eq!(show(url(text, true)), expected, "{text}");
        }
    }

    #[test]
    fn key_value_strings_are_split() {
        for (text, expected) in [
            (" host = x\n\tpassword = pw ", "host=x|password=pw"),
            (r"password='a \'b\\' user=c\ d", r"password=a \'b\\|user=c d"),
            ("user=''dbname=a=b port=", "user=|dbname=a=b|port="),
            ("password='a", "a quoted value has no closing quote"),
            ("host=x hots=y", "hots is not a connection option"),
        ] {
            assert_eq!(show(key_values(text)), expected, "{text}");
        }
    }
}
