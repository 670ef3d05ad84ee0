//! The parts of one RRULE.

use std::fmt;
use std::ops::RangeInclusive;

use strum::{IntoStaticStr, VariantArray};

use crate::definition::unknown;
use crate::error::Checked;
use crate::text::quoted;

const WEEKDAYS: [&str; 7] = ["SU", "MO", "TU", "WE", "TH", "FR", "SA"];
const MONDAY: i64 = 1;
const MOST_COUNTED: i64 = 1_000_000;
#[rustfmt::skip]
const PARTS: [&str; 14] = [
    "FREQ", "INTERVAL", "COUNT", "UNTIL", "WKST", "BYDAY", "BYMONTH", "BYWEEKNO", "BYYEARDAY",
    "BYMONTHDAY", "BYHOUR", "BYMINUTE", "BYSECOND", "BYSETPOS",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Frequency {
    Secondly,
    Minutely,
    Hourly,
    Daily,
    Weekly,
    Monthly,
    Yearly,
}

/// Each list is in order, and an empty one was left out. A negative number counts from the end.
#[derive(Debug, Clone)]
pub struct Rrule {
    pub frequency: Frequency,
    pub interval: i64,
    pub count: Option<i64>,
    /// A civil time.
    pub until: Option<i64>,
    /// Weekdays count from 0 for Sunday.
    pub week_start: i64,
    /// Each weekday, and which one of its month or year it is, or 0 for all.
    pub weekdays: Vec<(i64, i64)>,
    pub months: Vec<i64>,
    pub weeks: Vec<i64>,
    pub year_days: Vec<i64>,
    pub month_days: Vec<i64>,
    pub hours: Vec<i64>,
    pub minutes: Vec<i64>,
    pub seconds: Vec<i64>,
    pub positions: Vec<i64>,
}

impl Rrule {
    pub fn every(frequency: Frequency, interval: i64) -> Rrule {
        let (months, weeks, year_days, month_days, hours, minutes, seconds, positions, weekdays) =
            Default::default();
        let (count, until, week_start) = (None, None, MONDAY);
        Rrule {
            frequency,
            interval,
            count,
            until,
            week_start,
            weekdays,
            months,
            weeks,
            year_days,
            month_days,
            hours,
            minutes,
            seconds,
            positions,
        }
    }

    /// Takes upper-case names and values. The caller sets `until`.
    pub(super) fn from_parts(parts: &[(String, String)]) -> Checked<Rrule> {
        let Some((_, frequency)) = parts.iter().find(|(name, _)| name == "FREQ") else {
            return Err("it needs FREQ, as in 'FREQ=WEEKLY;BYDAY=TU;BYHOUR=9'".into());
        };
        let names = Vec::from_iter(Frequency::VARIANTS.iter().map(<&str>::from));
        let position = names.iter().position(|name| name == frequency);
        let position = position.ok_or_else(|| unknown("FREQ", frequency, &names))?;
        let mut rule = Rrule::every(Frequency::VARIANTS[position], 1);
        for (at, (name, value)) in parts.iter().enumerate() {
            if parts[..at].iter().any(|(earlier, _)| earlier == name) {
                return Err(format!("{name} is given twice; keep one"));
            }
            let list = |range| sorted(value, |item| number(name, item, range));
            match name.as_str() {
                "FREQ" | "UNTIL" => {}
                "INTERVAL" => rule.interval = number(name, value, &(1..=100_000_000))?,
                "COUNT" => rule.count = Some(number(name, value, &(1..=MOST_COUNTED))?),
                "WKST" => rule.week_start = weekday(value)?,
                "BYDAY" | "BYWEEKDAY" => rule.weekdays = sorted(value, nth_weekday)?,
                "BYMONTH" => rule.months = list(&(1..=12))?,
                "BYWEEKNO" => rule.weeks = list(&(-53..=53))?,
                "BYYEARDAY" => rule.year_days = list(&(-366..=366))?,
                "BYMONTHDAY" => rule.month_days = list(&(-31..=31))?,
                "BYHOUR" => rule.hours = list(&(0..=23))?,
                "BYMINUTE" => rule.minutes = list(&(0..=59))?,
                "BYSECOND" => rule.seconds = list(&(0..=59))?,
                "BYSETPOS" => rule.positions = list(&(-366..=366))?,
                _ if name.starts_with("X-") => {}
                _ => return Err(unknown("part", name, &PARTS)),
            }
        }
        if rule.frequency < Frequency::Monthly && rule.weekdays.iter().any(|(_, nth)| *nth != 0) {
            return Err("a number in BYDAY goes with FREQ=MONTHLY or YEARLY".into());
        }
        Ok(rule)
    }

    pub(super) fn names_days(&self) -> bool {
        let lists = [&self.weeks, &self.year_days, &self.month_days];
        !self.weekdays.is_empty() || lists.iter().any(|list| !list.is_empty())
    }
}

fn sorted<T: Ord>(text: &str, read: impl Fn(&str) -> Checked<T>) -> Checked<Vec<T>> {
    let mut items = text.split(',').map(|item| read(item.trim())).collect::<Checked<Vec<T>>>()?;
    items.sort_unstable();
    items.dedup();
    Ok(items)
}

/// A range with negative numbers has no zero.
fn number(name: &str, text: &str, range: &RangeInclusive<i64>) -> Checked<i64> {
    let (low, high) = (*range.start(), *range.end());
    let found = text.parse().ok().filter(|it| range.contains(it) && (*it != 0 || low == 0));
    found.ok_or_else(|| match low {
        0.. => format!("{name} has {}; use {low} to {high}", quoted(text)),
        _ => format!("{name} has {}; use 1 to {high}, or -1 to {low} from the end", quoted(text)),
    })
}

fn weekday(text: &str) -> Checked<i64> {
    let found = WEEKDAYS.iter().position(|name| *name == text);
    found.map(|day| day as i64).ok_or_else(|| unknown("weekday", text, &WEEKDAYS))
}

fn nth_weekday(text: &str) -> Checked<(i64, i64)> {
    let name = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '+' || c == '-');
    let nth = &text[..text.len() - name.len()];
    Ok((weekday(name)?, if nth.is_empty() { 0 } else { number("BYDAY", nth, &(-53..=53))? }))
}

/// All but COUNT and UNTIL.
impl fmt::Display for Rrule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FREQ={}", <&str>::from(self.frequency))?;
        if self.interval != 1 {
            write!(f, ";INTERVAL={}", self.interval)?;
        }
        if self.week_start != MONDAY {
            write!(f, ";WKST={}", WEEKDAYS[self.week_start as usize])?;
        }
        let weekdays = self.weekdays.iter().map(|(day, nth)| match nth {
            0 => WEEKDAYS[*day as usize].into(),
            _ => format!("{nth}{}", WEEKDAYS[*day as usize]),
        });
        let numbers = [
            &self.months,
            &self.weeks,
            &self.year_days,
            &self.month_days,
            &self.hours,
            &self.minutes,
            &self.seconds,
            &self.positions,
        ];
        let numbers = numbers.map(|list| Vec::from_iter(list.iter().map(i64::to_string)));
        let lists = [weekdays.collect()].into_iter().chain(numbers);
        let mut given = PARTS[5..].iter().zip(lists).filter(|(_, list)| !list.is_empty());
        given.try_for_each(|(name, list)| write!(f, ";{name}={}", list.join(",")))
    }
}
