//! One field of a cron expression: read as people type it, written in one spelling.

use std::collections::BTreeSet;
use std::fmt::Write;

use crate::error::Checked;
use crate::text::quoted;

pub const WEEKDAYS: [&str; 7] =
    ["SUNDAY", "MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY"];
#[rustfmt::skip]
pub const MONTHS: [&str; 12] = [
    "JANUARY", "FEBRUARY", "MARCH", "APRIL", "MAY", "JUNE",
    "JULY", "AUGUST", "SEPTEMBER", "OCTOBER", "NOVEMBER", "DECEMBER",
];

/// The position of a name, given in full or by its first three letters or more.
pub fn position_of(names: &[&str], upper_case: &str) -> Option<u32> {
    let found = names.iter().position(|name| name.starts_with(upper_case))?;
    (upper_case.len() >= 3).then_some(found as u32)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Second,
    Minute,
    Hour,
    Day,
    Month,
    Weekday,
}

impl Unit {
    pub fn label(self) -> &'static str {
        match self {
            Unit::Second => "second",
            Unit::Minute => "minute",
            Unit::Hour => "hour",
            Unit::Day => "day of month",
            Unit::Month => "month",
            Unit::Weekday => "weekday",
        }
    }

    /// The lowest value, and how many there are.
    pub fn range(self) -> (u32, u32) {
        match self {
            Unit::Second | Unit::Minute => (0, 60),
            Unit::Hour => (0, 24),
            Unit::Day => (1, 31),
            Unit::Month => (1, 12),
            Unit::Weekday => (0, 7),
        }
    }

    pub fn names(self) -> &'static [&'static str] {
        match self {
            Unit::Month => &MONTHS,
            Unit::Weekday => &WEEKDAYS,
            _ => &[],
        }
    }

    fn every(self, step: u32) -> u64 {
        let (low, size) = self.range();
        (low..low + size).step_by(step as usize).fold(0, |bits, value| bits | 1 << value)
    }

    pub(super) fn value(self, text: &str) -> Checked<u32> {
        let (label, (low, size)) = (self.label(), self.range());
        let high = if self == Unit::Weekday { 7 } else { low + size - 1 };
        if is_number(text) {
            let value = text.parse().ok().filter(|value| (low..=high).contains(value));
            return value.ok_or(format!("{label} {text} is out of range; use {low} to {high}"));
        }
        if let Some(position) = position_of(self.names(), text) {
            return Ok(low + position);
        }
        let what = match text {
            "" => return Err(format!("the {label} field has a range with an end missing")),
            _ if position_of(&WEEKDAYS, text).is_some() => "is a weekday name and does not belong",
            _ if position_of(&MONTHS, text).is_some() => "is a month name and does not belong",
            _ => "is not understood",
        };
        let or_name = if self.names().is_empty() { "" } else { ", or a name" };
        Err(format!("{} {what} in the {label} field; use {low} to {high}{or_name}", quoted(text)))
    }

    fn step(self, text: &str) -> Checked<u32> {
        let (label, (_, size)) = (self.label(), self.range());
        if !is_number(text) {
            return Err(format!("the step {} in the {label} field is no number", quoted(text)));
        }
        let (cycle, units, suffix) = match (text.parse::<u32>(), self) {
            (Ok(0), _) => return Err(format!("the {label} field has a zero step; use 1 or more")),
            (Ok(step), _) if step <= size => return Ok(step),
            (_, Unit::Second) => ("every minute", "seconds", "s"),
            (_, Unit::Minute) => ("hourly", "minutes", "m"),
            (_, Unit::Hour) => ("daily", "hours", "h"),
            (_, Unit::Day) => ("monthly", "days", "d"),
            (_, Unit::Weekday) => ("weekly", "days", "d"),
            (_, Unit::Month) => return Err("a step of months is 12 at most".into()),
        };
        Err(format!("it would run {cycle}, not every {text} {units}; use every='{text}{suffix}'"))
    }

    /// The values of `*`, `a` or `a-b`, each with an optional `/step`. A range may wrap.
    fn values(self, item: &str) -> Checked<u64> {
        let (low, size) = self.range();
        let (range, step) = match item.split_once('/') {
            Some((range, step)) => (range, Some(self.step(step)?)),
            None => (item, None),
        };
        let (first, last) = match range.split_once('-') {
            _ if range == "*" => (low, low + size - 1),
            Some((first, last)) => (self.value(first)?, self.value(last)?),
            None if step.is_some() => (low + (self.value(range)? - low) % size, low + size - 1),
            None => self.value(range).map(|value| (value, value))?,
        };
        let last = if last < first { last + size } else { last };
        let values = (first..=last).step_by(step.unwrap_or(1) as usize);
        Ok(values.fold(0, |bits, value| bits | 1 << (low + (value - low) % size)))
    }

    fn spell(self, value: u32) -> String {
        match self.names().get((value - self.range().0) as usize) {
            Some(name) => name[..3].into(),
            None => value.to_string(),
        }
    }
}

pub(super) fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

pub(super) fn exceeds(text: &str, limit: u32) -> bool {
    is_number(text) && text.parse().ok().is_none_or(|number: u32| number > limit)
}

pub fn members(bits: u64) -> impl Iterator<Item = u32> + Clone {
    (0..64).filter(move |value| bits >> value & 1 == 1)
}

/// A day that depends on the month it is in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Special {
    NearestWeekday(u32),
    LastWeekday,
    LastDay,
    BeforeLastDay(u32),
    Nth { nth: u32, weekday: u32 },
    Last { weekday: u32 },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    pub unit: Unit,
    pub bits: u64,
    pub specials: BTreeSet<Special>,
    /// Whether it starts with `*`, which system cron gives a meaning of its own.
    pub starred: bool,
}

impl Field {
    pub fn parse(unit: Unit, text: &str) -> Checked<Field> {
        let starts_at_zero = matches!(unit, Unit::Minute | Unit::Hour) && text.starts_with("0/");
        let items = text.split(',').map(|item| match item.strip_prefix("*/") {
            // In a list, `*/100` is cron's idiom for a star that adds only the 1st.
            Some(step) if unit == Unit::Day && item != text && exceeds(step, 31) => "1",
            _ => item,
        });
        Field::of(unit, items, text.starts_with('*') || starts_at_zero)
    }

    pub fn of<'a>(
        unit: Unit,
        items: impl IntoIterator<Item = &'a str>,
        starred: bool,
    ) -> Checked<Field> {
        let mut field = Field { unit, bits: 0, specials: BTreeSet::new(), starred };
        items.into_iter().try_for_each(|item| field.add(item))?;
        if field.is_full() {
            field.specials.clear();
        }
        Ok(field)
    }

    fn add(&mut self, item: &str) -> Checked<()> {
        let unit = self.unit;
        match (unit, item) {
            (_, "") => {
                return Err(format!(
                    "the {} field has an empty list item; remove the stray comma",
                    unit.label()
                ));
            }
            (Unit::Day, "L") => self.specials.extend([Special::LastDay]),
            (Unit::Day, "LW") => self.specials.extend([Special::LastWeekday]),
            (Unit::Day, _) if item.starts_with("L-") => match item[2..].parse() {
                Ok(0) => self.specials.extend([Special::LastDay]),
                Ok(days @ 1..=30) => self.specials.extend([Special::BeforeLastDay(days)]),
                _ => return Err("L-n is n days before the month's last; use 1 to 30".into()),
            },
            (Unit::Day, _) if item.strip_suffix('W').is_some_and(is_number) => {
                let day = unit.value(&item[..item.len() - 1])?;
                self.specials.insert(Special::NearestWeekday(day));
            }
            (Unit::Weekday, "L" | "#L") => {
                return Err("L needs a weekday: FRI#L is the last Friday of the month".into());
            }
            (Unit::Weekday, _) if item.ends_with('L') || item.starts_with('L') => {
                let weekdays = item.strip_suffix('L').unwrap_or_else(|| &item[1..]);
                let weekdays = unit.values(weekdays.trim_end_matches('#'))?;
                self.specials.extend(members(weekdays).map(|weekday| Special::Last { weekday }));
            }
            (Unit::Weekday, _) if item.contains('#') => {
                let (weekdays, nth) = item.split_once('#').unwrap_or_default();
                let nth = nth.parse().ok().filter(|nth| (1..=5).contains(nth)).ok_or(format!(
                    "{} names no day: no month has a sixth of any weekday; use #1 to #5, or #L",
                    quoted(item)
                ))?;
                let weekdays = members(unit.values(weekdays)?);
                self.specials.extend(weekdays.map(|weekday| Special::Nth { nth, weekday }));
            }
            _ => self.bits |= unit.values(item)?,
        }
        Ok(())
    }

    pub fn fill(&mut self) {
        self.bits = self.unit.every(1);
        self.specials.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.bits == 0 && self.specials.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.bits.count_ones() == self.unit.range().1
    }

    /// The `n` for which this field is `*/n` with three values or more, or with two evenly spaced.
    pub fn stride(&self) -> Option<u32> {
        let (low, size) = self.unit.range();
        let step = members(self.bits).nth(1)? - low;
        let regular = self.bits.count_ones() > 2 || step * 2 == size;
        (regular && self.specials.is_empty() && self.bits == self.unit.every(step)).then_some(step)
    }

    /// Stretches of consecutive values, as first and last.
    pub fn stretches(&self) -> Vec<(u32, u32)> {
        let mut stretches: Vec<(u32, u32)> = Vec::new();
        for value in members(self.bits) {
            match stretches.last_mut() {
                Some((_, last)) if *last + 1 == value => *last = value,
                _ => stretches.push((value, value)),
            }
        }
        stretches
    }

    /// The canonical spelling that starts with `*`, where there is a natural one.
    pub fn as_star(&self) -> Option<String> {
        self.stride().map(|step| if step == 1 { "*".into() } else { format!("*/{step}") })
    }

    /// The canonical spelling that does not start with `*`.
    pub fn as_list(&self) -> String {
        let spell = |value| self.unit.spell(value);
        let mut text = String::new();
        for (first, last) in self.stretches() {
            text += &spell(first);
            if last > first {
                text += if last - first == 1 { "," } else { "-" };
                text += &spell(last);
            }
            text.push(',');
        }
        for special in &self.specials {
            let _ = match *special {
                Special::NearestWeekday(day) => write!(text, "{day}W,"),
                Special::LastWeekday => write!(text, "LW,"),
                Special::LastDay => write!(text, "L,"),
                Special::BeforeLastDay(days) => write!(text, "L-{days},"),
                Special::Nth { nth, weekday } => write!(text, "{}#{nth},", spell(weekday)),
                Special::Last { weekday } => write!(text, "{}#L,", spell(weekday)),
            };
        }
        text.pop();
        text
    }

    /// A spelling that starts with `*`, for a field that includes 0: `*/60` is 0 alone.
    pub fn behind_a_star(&self) -> String {
        let rest = Field { bits: self.bits & !1, ..self.clone() }.as_list();
        format!("*/{},{rest}", self.unit.range().1).trim_end_matches(',').into()
    }

    pub fn as_shortest(&self) -> String {
        self.as_star().unwrap_or_else(|| self.as_list())
    }
}
