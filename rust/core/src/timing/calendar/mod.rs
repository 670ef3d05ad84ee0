//! Which days are open for business.
//!
//! A calendar never changes. Its id is a hash of its dates, and a schedule refers to it by that.

mod adjusted;
mod business_day;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

pub use self::adjusted::{Adjusted, Detour, WhenClosed};
pub use self::business_day::BusinessDay;
use super::civil::{LAST_DAY, date, weekday};
use super::cron::describe::word;
use super::cron::field::Unit;
use crate::error::Checked;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct CalendarId(pub i64);

/// What its author gave. Days count from the epoch, and weekdays from 0 for Sunday.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    /// `None` takes the weekend of its holidays' country, or else Saturday and Sunday.
    pub weekend: Option<BTreeSet<i64>>,
    pub closed: BTreeSet<i64>,
    pub open: BTreeSet<i64>,
}

/// What one version of Python's `holidays` says of one place.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Holidays {
    pub code: String,
    pub version: Vec<u32>,
    /// The last day that it knows about.
    pub known_until: i64,
    pub weekend: BTreeSet<i64>,
    pub working_weekend_days: BTreeSet<i64>,
    pub days_by_name: BTreeMap<String, Vec<i64>>,
}

#[derive(Debug)]
pub struct Calendar {
    pub id: CalendarId,
    pub recipe: Recipe,
    pub holidays: Option<Arc<Holidays>>,
    weekend: [bool; 7],
    /// Whether a day is open, where its weekday does not decide that.
    exceptions: BTreeMap<i64, bool>,
}

impl Calendar {
    pub fn new(recipe: Recipe, holidays: Option<Arc<Holidays>>) -> Checked<Calendar> {
        if let Some(day) = recipe.closed.intersection(&recipe.open).next() {
            return Err(format!("{} is both closed and open; keep one", date(*day)));
        }
        let (usual, of_place) = (BTreeSet::from([6, 0]), holidays.as_deref());
        let weekend = recipe.weekend.as_ref().or(of_place.map(|it| &it.weekend)).unwrap_or(&usual);
        let weekend = std::array::from_fn(|day| weekend.contains(&(day as i64)));
        if weekend == [true; 7] && recipe.open.is_empty() {
            return Err("no day is open; leave one out of weekend".into());
        }
        let mut exceptions = BTreeMap::new();
        if let Some(holidays) = of_place {
            let working = holidays.working_weekend_days.iter().filter(|_| recipe.weekend.is_none());
            exceptions.extend(working.map(|day| (*day, true)));
            exceptions.extend(holidays.days_by_name.values().flatten().map(|day| (*day, false)));
        }
        exceptions.extend(recipe.closed.iter().map(|day| (*day, false)));
        exceptions.extend(recipe.open.iter().map(|day| (*day, true)));

        let source = of_place.map(|it| (&it.code, it.known_until));
        let id = CalendarId(hash(&(&recipe, source, weekend, &exceptions)));
        Ok(Calendar { id, recipe, holidays, weekend, exceptions })
    }

    /// Equal for calendars that differ only in the version of their holidays.
    pub fn lineage(&self) -> i64 {
        hash(&(&self.recipe, self.holidays.as_ref().map(|it| &it.code)))
    }

    pub fn version(&self) -> &[u32] {
        self.holidays.as_ref().map_or(&[], |holidays| &holidays.version)
    }

    pub fn is_open(&self, day: i64) -> bool {
        self.exceptions.get(&day).copied().unwrap_or(!self.weekend[weekday(day) as usize])
    }

    /// The nearest open day from `day` on, in the direction of `step`, which is 1 or -1.
    pub fn open_from(&self, day: i64, step: i64) -> Option<i64> {
        if self.weekend == [true; 7] {
            let open = &self.recipe.open;
            return if step > 0 {
                open.range(day..).next()
            } else {
                open.range(..=day).next_back()
            }
            .copied();
        }
        let days = std::iter::successors(Some(day), |day| Some(day + step));
        days.take_while(|day| *day <= LAST_DAY).find(|day| self.is_open(*day))
    }

    /// A search from `day` that has found nothing by this day never will: weekdays and leap years
    /// have come round again since the last listed date.
    pub fn repeats_by(&self, day: i64) -> i64 {
        let last_listed = self.exceptions.last_key_value().map_or(day, |(last, _)| *last);
        (day.max(last_listed) + 41 * 366).min(LAST_DAY)
    }

    /// For a closed day: the holiday, the weekday, or that it is listed.
    pub fn why_closed(&self, day: i64) -> String {
        let mut holidays = self.holidays.iter().flat_map(|it| &it.days_by_name);
        match holidays.find(|(_, days)| days.contains(&day)) {
            Some((name, _)) => name.clone(),
            None if self.recipe.closed.contains(&day) => "listed as closed".into(),
            None => word(Unit::Weekday, weekday(day) as u32),
        }
    }

    /// To follow "business day" in a description.
    fn label(&self) -> String {
        self.holidays.as_ref().map_or(String::new(), |it| format!(" in {}", it.code))
    }
}

/// How it is computed is part of the store format.
fn hash(value: &impl Serialize) -> i64 {
    SipHasher13::new().hash(&serde_json::to_vec(value).expect("it is plain data")) as i64
}

impl PartialEq for Calendar {
    fn eq(&self, other: &Calendar) -> bool {
        self.id == other.id
    }
}

impl CalendarId {
    /// What comes before it in a rule as that is stored.
    const MARK: &str = " calendar ";

    /// Splits a stored rule into what comes before its calendar, the id, and what follows.
    pub fn split(text: &str) -> Option<(&str, CalendarId, &str)> {
        let (before, rest) = text.split_once(CalendarId::MARK)?;
        let (id, after) = rest.split_at_checked(16)?;
        Some((before, CalendarId(u64::from_str_radix(id, 16).ok()? as i64), after))
    }
}

/// As it stands in a stored rule.
impl fmt::Display for CalendarId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:016x}", CalendarId::MARK, self.0)
    }
}
