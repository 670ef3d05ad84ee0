//! The machine's own zone.

use super::tzdb::Database;
use super::zone::{DAY, Rules, Zone};
use crate::error::Checked;

impl Zone {
    /// It has an IANA name, so that every process that shares the store can follow it.
    pub fn local() -> Checked<Zone> {
        if let Some(setting) = std::env::var_os("TZ") {
            let setting = setting.to_string_lossy();
            let name = setting.trim_start_matches(':');
            let name = name.rsplit_once("zoneinfo/").map_or(name, |(_, name)| name);
            let found = match name {
                "" | "UTC0" | "GMT0" => Some(Zone::UTC),
                _ if name.starts_with('/') => of_file(name),
                _ => catalogued(name),
            };
            return found.ok_or("$TZ is not an IANA name; set it to one, or name the zone".into());
        }
        let found = match std::fs::exists("/etc/localtime") {
            Ok(true) => of_file("/etc/localtime"),
            _ => named_by_system().or(Some(Zone::UTC)),
        };
        found.ok_or("this machine's zone has no known name; set $TZ, or name the zone".into())
    }
}

fn catalogued(name: &str) -> Option<Zone> {
    if matches!(name, "UTC" | "Etc/UTC") { Some(Zone::UTC) } else { Database::get().zone(name) }
}

fn named_by_system() -> Option<Zone> {
    catalogued(&iana_time_zone::get_timezone().ok()?)
}

/// A container that mounts its host's file keeps its own name for it, so the rules decide.
fn of_file(path: &str) -> Option<Zone> {
    const FROM_2005_TO_2022: std::ops::Range<i64> = 35 * 365..52 * 365;
    let rules = Rules::read(path.into())?;
    let agrees = |zone: &Zone| {
        FROM_2005_TO_2022.step_by(7).all(|day| zone.offset(day * DAY) == rules.offset(day * DAY))
    };
    let mut names = Vec::from_iter(Database::get().entries.values().map(|entry| &entry.name));
    names.sort_unstable_by_key(|name| (!name.contains('/'), *name));
    let all = names.into_iter().filter_map(|name| catalogued(name));
    named_by_system().into_iter().chain([Zone::UTC]).chain(all).find(agrees)
}
