//! Which days a rule's BY parts allow, and which of its periods a day is in.

use std::ops::Range;

use chrono::Datelike;

use super::{Frequency, Rrule};
use crate::timing::civil::{date, first_of_month, month_of, weekday};

impl Rrule {
    pub(super) fn allows(&self, day: i64) -> bool {
        let is_weekday = |(name, _): &&(i64, i64)| *name == weekday(day);
        if !self.weekdays.is_empty() && !self.weekdays.iter().any(|it| is_weekday(&it)) {
            return false;
        }
        let date = date(day);
        // Each is the day's number from 0, and how many days there are.
        let in_month = (i64::from(date.day0()), i64::from(date.num_days_in_month()));
        let in_year = (i64::from(date.ordinal0()), 365 + i64::from(date.leap_year()));
        let counts_in_year = self.frequency == Frequency::Yearly && self.months.is_empty();
        let (at, length) = if counts_in_year { in_year } else { in_month };
        let is_nth =
            |(_, nth): &(i64, i64)| [0, at / 7 + 1, -((length - 1 - at) / 7) - 1].contains(nth);

        (self.months.is_empty() || self.months.contains(&date.month().into()))
            && has(&self.month_days, || in_month)
            && has(&self.year_days, || in_year)
            && has(&self.weeks, || self.week_number(day))
            && (self.weekdays.is_empty() || self.weekdays.iter().filter(is_weekday).any(is_nth))
    }

    /// A week belongs to the year that has its fourth day.
    fn week_number(&self, day: i64) -> (i64, i64) {
        let middle = date(day - (weekday(day) - self.week_start).rem_euclid(7) + 3);
        let (at, length) = (i64::from(middle.ordinal0()), 365 + i64::from(middle.leap_year()));
        (at / 7, at / 7 + (length - 1 - at) / 7 + 1)
    }

    /// The number of the year, month, week or day.
    pub(super) fn period_of(&self, day: i64) -> i64 {
        match self.frequency {
            Frequency::Yearly => month_of(day).div_euclid(12),
            Frequency::Monthly => month_of(day),
            Frequency::Weekly => (day + 4 - self.week_start).div_euclid(7),
            _ => day,
        }
    }

    pub(super) fn days_of(&self, period: i64) -> Range<i64> {
        let first = |period: i64| match self.frequency {
            Frequency::Yearly => first_of_month(period * 12),
            Frequency::Monthly => first_of_month(period),
            Frequency::Weekly => period * 7 - 4 + self.week_start,
            _ => period,
        };
        first(period)..first(period + 1)
    }
}

/// Whether the list is left out, or names the place from either end.
fn has(list: &[i64], place: impl FnOnce() -> (i64, i64)) -> bool {
    list.is_empty() || {
        let (at, length) = place();
        list.contains(&(at + 1)) || list.contains(&(at - length))
    }
}
