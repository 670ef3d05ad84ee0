//! The civil times that an expression matches. No zone is involved.

use std::sync::Arc;

use super::dates::Dates;
use super::field::members;
use super::syntax::Fields;
use super::years::Years;
use crate::error::Checked;
use crate::timing::civil::LAST_DAY;
use crate::timing::zone::DAY;

/// Times of day are three bit sets, which can be searched and counted without stepping.
#[derive(Debug)]
pub struct Pattern {
    seconds: u64,
    minutes: u64,
    hours: u64,
    /// `None` for every day.
    dates: Option<Arc<Dates>>,
    years: Option<Box<Years>>,
}

impl Pattern {
    pub fn new(fields: &Fields) -> Checked<Pattern> {
        let dates = Some(fields.canonical_dates()).filter(|dates| dates != "* * *");
        Ok(Pattern {
            seconds: fields.second.bits,
            minutes: fields.minute.bits,
            hours: fields.hour.bits,
            dates: dates.map(Dates::shared).transpose()?,
            years: fields.years.clone().map(Box::new),
        })
    }

    /// The first match strictly after `civil`.
    pub fn after(&self, civil: i64) -> Option<i64> {
        let (today, time) = ((civil + 1).div_euclid(DAY), (civil + 1).rem_euclid(DAY));
        let later_today = self.time_from(time);
        let day = self.first_day(today + i64::from(later_today.is_none()), LAST_DAY)?;
        Some(day * DAY + if day == today { later_today? } else { self.time_from(0)? })
    }

    /// How many matches lie in `(from, to]`.
    pub fn count(&self, from: i64, to: i64) -> u64 {
        let (from, to) = (from + 1, to + 1);
        (from.div_euclid(DAY)..=to.div_euclid(DAY))
            .filter(|day| self.first_day(*day, *day).is_some())
            .map(|day| self.times_before(to - day * DAY) - self.times_before(from - day * DAY))
            .sum()
    }

    /// The shortest time between two matches, in seconds.
    pub fn shortest_gap(&self) -> i64 {
        let (mut shortest, mut extent) = (i64::MAX, 0);
        for (bits, unit) in [(self.seconds, 1), (self.minutes, 60), (self.hours, 3600)] {
            let values = members(bits).map(|value| i64::from(value) * unit);
            let gaps = values.clone().zip(values.skip(1)).map(|(a, b)| b - a);
            shortest = gaps.clone().map(|gap| gap - extent).fold(shortest, i64::min);
            extent += gaps.sum::<i64>();
        }
        shortest.min(self.dates.as_ref().map_or(1, |dates| dates.shortest_gap()) * DAY - extent)
    }

    /// The first matching day in `from..=last`, in days since the epoch.
    fn first_day(&self, mut from: i64, last: i64) -> Option<i64> {
        loop {
            let day = match &self.dates {
                Some(dates) => dates.first(from, last)?,
                None => (from <= last).then_some(from)?,
            };
            from = self.years.as_ref().map_or(Some(day), |years| years.first_day(day))?;
            if from == day {
                return Some(day);
            }
        }
    }

    /// The first matching second of a day at or after `time`.
    fn time_from(&self, time: i64) -> Option<i64> {
        let (hour, minute, second) = (time / 3600, time / 60 % 60, time % 60);
        let from = |bits: u64, value: i64| match bits >> value {
            0 => None,
            rest => Some(value + i64::from(rest.trailing_zeros())),
        };
        if has(self.hours, hour) {
            if let Some(second) = from(self.seconds, second).filter(|_| has(self.minutes, minute)) {
                return Some(hour * 3600 + minute * 60 + second);
            }
            if let Some(minute) = from(self.minutes, minute + 1) {
                return Some(hour * 3600 + minute * 60 + from(self.seconds, 0)?);
            }
        }
        Some(
            from(self.hours, hour + 1)? * 3600
                + from(self.minutes, 0)? * 60
                + from(self.seconds, 0)?,
        )
    }

    /// How many matching seconds of a day come before `time`.
    fn times_before(&self, time: i64) -> u64 {
        let time = time.clamp(0, DAY);
        let (hour, minute, second) = (time / 3600, time / 60 % 60, time % 60);
        let below = |bits: u64, value: i64| u64::from((bits & ((1 << value) - 1)).count_ones());
        let per_minute = below(self.seconds, 60);
        let in_minute = u64::from(has(self.minutes, minute)) * below(self.seconds, second);
        let in_hour = below(self.minutes, minute) * per_minute + in_minute;
        below(self.hours, hour) * below(self.minutes, 60) * per_minute
            + u64::from(has(self.hours, hour)) * in_hour
    }
}

fn has(bits: u64, value: i64) -> bool {
    bits >> value & 1 == 1
}
