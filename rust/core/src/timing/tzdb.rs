//! Finds the newest zone rules on this machine.

use std::fs;
use std::path::PathBuf;

use foldhash::HashMap;
use once_cell::race::OnceBox;

use super::zone::{Rules, Zone};

// These cells take no lock, so a fork at any moment leaves them usable in the child.
static FOLDERS: OnceBox<Vec<PathBuf>> = OnceBox::new();
static DATABASE: OnceBox<Database> = OnceBox::new();

const SYSTEM_FOLDERS: [&str; 4] =
    ["/usr/share/zoneinfo", "/usr/lib/zoneinfo", "/usr/share/lib/zoneinfo", "/etc/zoneinfo"];

/// Adds folders of TZif files to the system's. It has no effect once a zone has been looked up.
pub fn also_search(folders: Vec<PathBuf>) {
    let _ = FOLDERS.set(Box::new(folders));
}

/// A tzdb release as a number that sorts: 2026f is 202606.
pub type Version = u32;

pub(super) struct Entry {
    pub name: String,
    pub rules: OnceBox<Option<Rules>>,
}

pub(super) struct Database {
    /// Folders with rules no older than the built-in ones, newest first.
    folders: Vec<PathBuf>,
    pub version: Version,
    /// By lower-case name.
    pub entries: HashMap<String, Entry>,
}

impl Database {
    pub fn get() -> &'static Database {
        DATABASE.get_or_init(|| Box::new(Database::survey()))
    }

    fn survey() -> Database {
        let built_in = parse_version(chrono_tz::IANA_TZDB_VERSION).unwrap_or(0);
        let mut sources: Vec<_> = (FOLDERS.get().into_iter().flatten().cloned())
            .chain(SYSTEM_FOLDERS.map(PathBuf::from))
            .filter_map(|folder| {
                let source = fs::read_to_string(folder.join("tzdata.zi")).ok()?;
                let version = parse_version(source.lines().next()?.strip_prefix("# version ")?)?;
                (version >= built_in).then_some((version, folder, source))
            })
            .collect();
        sources.sort_by_key(|(version, ..)| std::cmp::Reverse(*version));

        let newest_names = sources.iter().take(1).flat_map(|(.., source)| names_in(source));
        let entries = (chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name()))
            .chain(newest_names)
            .map(|name| (name.to_lowercase(), Entry { name: name.into(), rules: OnceBox::new() }))
            .collect();
        Database {
            version: sources.first().map_or(built_in, |(version, ..)| *version),
            folders: sources.into_iter().map(|(_, folder, _)| folder).collect(),
            entries,
        }
    }

    pub fn zone(&'static self, name: &str) -> Option<Zone> {
        let entry = self.entries.get(&name.to_lowercase())?;
        let rules = entry.rules.get_or_init(|| {
            let mut files = self.folders.iter().map(|folder| folder.join(&entry.name));
            let built_in = || entry.name.parse().ok().map(Rules::BuiltIn);
            Box::new(files.find_map(Rules::read).or_else(built_in))
        });
        Some(Zone::new(&entry.name, rules.as_ref()?))
    }
}

fn parse_version(text: &str) -> Option<Version> {
    let year: u32 = text.get(..4)?.parse().ok()?;
    let letter = text[4..].bytes().next().filter(u8::is_ascii_lowercase)?;
    Some(year * 100 + u32::from(letter - b'a') + 1)
}

/// The zones ("Z name …") and links ("L target name") of a `tzdata.zi`.
fn names_in(source: &str) -> impl Iterator<Item = &str> {
    source.lines().filter_map(|line| match line.split_at_checked(2)? {
        ("Z ", rest) => rest.split(' ').next(),
        ("L ", rest) => rest.split(' ').nth(1),
        _ => None,
    })
}
