//! A time zone: the offset at an instant, and what follows from that.
//!
//! Instants are seconds since the epoch. A *civil* time is a wall-clock reading, counted the same
//! way as if it were UTC.

use std::fmt;
use std::path::{Path, PathBuf};

use chrono::{Offset, TimeZone};
use once_cell::race::OnceBox;

use super::tzdb::{Database, Version};
use crate::error::Checked;
use crate::text::nearest;
use crate::time::Time;

pub const DAY: i64 = 86_400;

pub(super) enum Rules {
    /// Seconds east of UTC.
    Fixed(i32),
    File(PathBuf, jiff::tz::TimeZone),
    BuiltIn(chrono_tz::Tz),
}

impl Rules {
    pub fn read(path: PathBuf) -> Option<Rules> {
        let zone = jiff::tz::TimeZone::tzif("", &std::fs::read(&path).ok()?).ok()?;
        Some(Rules::File(path, zone))
    }

    pub fn offset(&self, at: i64) -> i64 {
        let at = || at.clamp(Time::MIN.seconds(), Time::MAX.seconds());
        let offset = match self {
            Rules::Fixed(offset) => *offset,
            Rules::File(_, zone) => {
                jiff::Timestamp::from_second(at()).map_or(0, |at| zone.to_offset(at).seconds())
            }
            Rules::BuiltIn(zone) => chrono::DateTime::from_timestamp(at(), 0).map_or(0, |at| {
                zone.offset_from_utc_datetime(&at.naive_utc()).fix().local_minus_utc()
            }),
        };
        offset.into()
    }
}

#[derive(Clone, Copy)]
pub struct Zone {
    name: &'static str,
    rules: &'static Rules,
}

/// Where a civil time falls.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resolved {
    Single(i64),
    Repeated { first: i64, second: i64 },
    Gap { end: i64 },
}

impl Resolved {
    /// The first instant at which the clock shows that time or a later one.
    pub fn earliest(self) -> i64 {
        match self {
            Resolved::Single(at) | Resolved::Repeated { first: at, .. } => at,
            Resolved::Gap { end } => end,
        }
    }
}

impl Zone {
    pub const UTC: Zone = Zone { name: "UTC", rules: &Rules::Fixed(0) };

    pub(super) fn new(name: &'static str, rules: &'static Rules) -> Zone {
        Zone { name, rules }
    }

    pub fn named(name: &str) -> Checked<Zone> {
        let name = name.trim();
        if name.eq_ignore_ascii_case("UTC") {
            return Ok(Zone::UTC);
        }
        let database = Database::get();
        database.zone(&name.replace(' ', "_")).or_else(|| Zone::at_offset(name)).ok_or_else(|| {
            let names = database.entries.values().map(|entry| entry.name.as_str());
            // Etc/GMT+2 is two hours behind UTC, so it is never the fix for a typed offset.
            match nearest(name, names).filter(|_| !name.contains(|c: char| c.is_ascii_digit())) {
                Some(known) => format!("there is no such time zone; did you mean '{known}'?"),
                None => "there is no such time zone; use an IANA name such as 'Europe/Berlin' \
                         or 'America/Los_Angeles'"
                    .into(),
            }
        })
    }

    /// Reads "UTC+2", "GMT-0330" or "+05:30", with the sign as it is written.
    fn at_offset(text: &str) -> Option<Zone> {
        const MOST_MINUTES: i32 = 18 * 60;
        static ALL: [OnceBox<(String, Rules)>; 2 * MOST_MINUTES as usize + 1] =
            [const { OnceBox::new() }; _];
        let text = text.to_uppercase().replace(' ', "").replace('−', "-");
        let (sign, digits) =
            text.trim_start_matches("UTC").trim_start_matches("GMT").split_at_checked(1)?;
        let compact = || {
            digits.split_at_checked(if digits.len() > 2 { digits.len() - 2 } else { digits.len() })
        };
        let (hours, minutes) = digits.split_once(':').or_else(compact)?;
        let (hours, minutes): (u8, u8) =
            (hours.parse().ok()?, if minutes.is_empty() { 0 } else { minutes.parse().ok()? });
        let size = Some(i32::from(hours) * 60 + i32::from(minutes)).filter(|_| minutes < 60)?;
        let offset = match sign {
            "+" | "-" if size == 0 => return Some(Zone::UTC),
            "+" => size,
            "-" => -size,
            _ => return None,
        };
        let (name, rules) =
            ALL.get(usize::try_from(offset + MOST_MINUTES).ok()?)?.get_or_init(|| {
                Box::new((format!("UTC{sign}{hours:02}:{minutes:02}"), Rules::Fixed(offset * 60)))
            });
        Some(Zone { name, rules })
    }

    pub fn name(self) -> &'static str {
        self.name
    }

    /// The release of the rules in use.
    pub fn rules_version() -> Version {
        Database::get().version
    }

    /// Seconds east of UTC.
    pub fn offset(self, at: i64) -> i64 {
        self.rules.offset(at)
    }

    pub fn civil(self, at: i64) -> i64 {
        at + self.offset(at)
    }

    pub fn resolve(self, civil: i64) -> Resolved {
        // No zone changes its clocks twice within two days.
        let (before, after) = (self.offset(civil - DAY), self.offset(civil + DAY));
        if before == after {
            return Resolved::Single(civil - before);
        }
        let (old, new) = (civil - before, civil - after);
        match (self.offset(old) == before, self.offset(new) == after) {
            (true, true) => Resolved::Repeated { first: old, second: new },
            (true, false) => Resolved::Single(old),
            (false, true) => Resolved::Single(new),
            (false, false) => Resolved::Gap { end: self.change_between(new, old) },
        }
    }

    /// Whether the clock already showed this instant's time once, before it was set back.
    pub fn is_second_pass(self, at: i64, offset: i64) -> bool {
        let earlier = self.offset(at - DAY);
        earlier > offset && self.offset(at - (earlier - offset)) == earlier
    }

    /// The instant in `(from, to]` at which the offset changes.
    pub(super) fn change_between(self, mut from: i64, mut to: i64) -> i64 {
        let old = self.offset(from);
        while to - from > 1 {
            let middle = from + (to - from) / 2;
            if self.offset(middle) == old {
                from = middle;
            } else {
                to = middle;
            }
        }
        to
    }

    /// The file of this zone's rules, if they differ from those in `other` (1970 to 2100).
    pub fn file_if_unlike(self, other: Option<&Path>) -> Option<&'static Path> {
        let Rules::File(path, ours) = self.rules else { return None };
        let Some(Rules::File(_, theirs)) = other.and_then(|path| Rules::read(path.into())) else {
            return Some(path);
        };
        let agree_at_changes_of = |zone: &jiff::tz::TimeZone| {
            (zone.following(jiff::Timestamp::UNIX_EPOCH).map(|change| change.timestamp()))
                .take_while(|at| at.as_second() < 130 * 365 * DAY)
                .chain([jiff::Timestamp::UNIX_EPOCH])
                .all(|at| ours.to_offset(at) == theirs.to_offset(at))
        };
        (!agree_at_changes_of(ours) || !agree_at_changes_of(&theirs)).then_some(path)
    }
}

impl PartialEq for Zone {
    fn eq(&self, other: &Zone) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
