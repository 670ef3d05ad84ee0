//! The password file, whose lines are `host:port:database:user:password`.

use std::path::Path;

use crate::error::Checked;

/// The password for a host, port, database and user, or else why there is none.
pub fn look_up(file: &Path, wanted: [&str; 4]) -> Checked<Vec<u8>> {
    let refuse = |cause: &str| format!("password file {}: {cause}", file.display());
    let metadata = file.metadata().map_err(|error| refuse(&error.to_string()))?;
    if !metadata.is_file() {
        return Err(refuse("it is not a plain file"));
    }
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&metadata) & 0o077 != 0 {
        return Err(refuse("it is not read while others have access to it; chmod 600 it"));
    }
    let content = std::fs::read(file).map_err(|error| refuse(&error.to_string()))?;
    find(&content, wanted).ok_or_else(|| refuse("no line of it matches"))
}

fn find(content: &[u8], wanted: [&str; 4]) -> Option<Vec<u8>> {
    let mut lines = content.split(|byte| *byte == b'\n').filter(|line| !line.starts_with(b"#"));
    let password = lines.find_map(|line| {
        let mut rest = line.strip_suffix(b"\r").unwrap_or(line);
        for wanted in wanted {
            rest = rest.strip_prefix(b"*:").or_else(|| after(rest, wanted))?;
        }
        Some(unescape(rest).take_while(|it| !it.ends_field).map(|it| it.byte).collect::<Vec<_>>())
    });
    password.filter(|password| !password.is_empty())
}

/// What follows the first field, if it is `wanted`. The colons of an IPv6 host need no escape.
fn after<'a>(line: &'a [u8], wanted: &str) -> Option<&'a [u8]> {
    let mut bytes = unescape(line);
    let matches = wanted.bytes().all(|wanted| bytes.next().is_some_and(|it| it.byte == wanted));
    bytes.next().filter(|it| matches && it.ends_field).map(|it| it.rest)
}

struct Unescaped<'a> {
    byte: u8,
    ends_field: bool,
    rest: &'a [u8],
}

fn unescape(mut text: &[u8]) -> impl Iterator<Item = Unescaped<'_>> {
    std::iter::from_fn(move || {
        let next = match text {
            [] => return None,
            [b'\\', byte, rest @ ..] => Unescaped { byte: *byte, ends_field: false, rest },
            [byte, rest @ ..] => Unescaped { byte: *byte, ends_field: *byte == b':', rest },
        };
        text = next.rest;
        Some(next)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_matching_line_gives_the_password() {
        for (content, expected) in [
            ("::1:5:d:u:pw", Some("pw")),
            (r"\:\:1:5:d:u:a\:b\\c:more", Some(r"a:b\c")),
            ("#*:*:*:*:no\n*:6:*:*:no\n*:*:*:*:yes \r\n*:*:*:*:no", Some("yes ")),
            (r"*:*:\*:*:pw", None),
            ("*:55:d:u:pw", None),
            ("*:*:*:u", None),
            ("*:*:*:*:\n*:*:*:*:pw", None),
        ] {
            let found = find(content.as_bytes(), ["::1", "5", "d", "u"]);
            assert_eq!(found.as_deref(), expected.map(str::as_bytes), "{content}");
        }
    }
}
