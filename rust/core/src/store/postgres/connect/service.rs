//! Service files, which give a set of options a name.

use std::path::PathBuf;

use super::environment::Environment;
use super::options::is_option;
use super::syntax::Pairs;
use crate::error::Checked;

/// The first file that defines the service, and the options that it has there.
pub fn find(service: &str, environment: &Environment) -> Checked<(PathBuf, Pairs)> {
    let named = environment.variable("PGSERVICEFILE").map(PathBuf::from);
    let own = named.or(environment.service_file().filter(|file| file.exists()));
    let shared = environment.system_service_files().into_iter().filter(|file| file.exists());
    for file in own.into_iter().chain(shared) {
        let refuse = |cause| format!("service file {}: {cause}", file.display());
        let content = std::fs::read(&file).map_err(|error| refuse(error.to_string()))?;
        if let Some(pairs) = section(&content, service).map_err(refuse)? {
            return Ok((file, pairs));
        }
    }
    Err(format!(
        "service {service:?} is in no service file; name the file with PGSERVICEFILE, or its \
         folder with PGSYSCONFDIR"
    ))
}

/// A faulty line is not quoted, since it may hold a password.
fn section(content: &[u8], service: &str) -> Checked<Option<Pairs>> {
    let heading = format!("[{service}]");
    let mut lines = content.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).zip(1..);
    if !lines.any(|(line, _)| line.starts_with(heading.as_bytes())) {
        return Ok(None);
    }
    let read = |(line, number): (&[u8], usize)| {
        let mut halves = line.splitn(2, |byte| *byte == b'=');
        let name = String::from_utf8_lossy(halves.next().unwrap_or_default());
        match (&*name, halves.next()) {
            ("service", _) => Err(format!("line {number} names a service inside another")),
            (name, _) if name.starts_with("ldap") => {
                Err(format!("line {number} is an LDAP lookup, which is not supported"))
            }
            (name, Some(value)) if is_option(name) => Ok((name.into(), value.into())),
            _ => Err(format!("line {number} is not a known option in the form name=value")),
        }
    };
    lines
        .take_while(|(line, _)| !line.starts_with(b"["))
        .filter(|(line, _)| !line.is_empty() && !line.starts_with(b"#"))
        .map(read)
        .collect::<Checked<_>>()
        .map(Some)
}
