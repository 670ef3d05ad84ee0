//! The nth open day of a month.

use std::sync::Arc;

use super::{Calendar, Detour};
use crate::error::Checked;
use crate::text::ordinal;
use crate::time::Span;
use crate::timing::civil::{self, Civil, clock_time, first_of_month, month_of};
use crate::timing::rrule::{Frequency, every};
use crate::timing::zone::DAY;

#[derive(Debug)]
pub struct BusinessDay {
    canonical: Box<str>,
    calendar: Arc<Calendar>,
    /// From 1, or from -1 for the last.
    nth: i64,
    /// In seconds of the day.
    time: i64,
    /// It fires in the months whose number, divided by `step`, leaves `phase`.
    step: i64,
    phase: i64,
}

impl BusinessDay {
    pub const PREFIX: &str = "business day ";

    /// It fires in every `step`th month, from its first tick at or after the civil time `start`.
    pub fn new(
        calendar: Arc<Calendar>,
        [nth, time, step]: [i64; 3],
        start: Option<i64>,
    ) -> Checked<BusinessDay> {
        let monthly = BusinessDay::of(calendar.clone(), [nth, time, 1, 0]);
        let first = monthly.match_after(start.map_or(-1, |start| start - 1));
        let first = first.ok_or("it never fires, as no month has that many business days")?;
        Ok(BusinessDay::of(calendar, [nth, time, step, month_of(first.div_euclid(DAY)) % step]))
    }

    fn of(calendar: Arc<Calendar>, [nth, time, step, phase]: [i64; 4]) -> BusinessDay {
        let months = if step == 1 { String::new() } else { format!(" in month {phase} of {step}") };
        let (prefix, at, id) = (BusinessDay::PREFIX, clock_time(time), calendar.id);
        let canonical = format!("{prefix}{nth} at {at}{months}{id}").into();
        BusinessDay { canonical, calendar, nth, time, step, phase }
    }

    /// Reads what `canonical` has between the prefix and the calendar.
    pub fn parse(text: &str, calendar: Arc<Calendar>) -> Option<BusinessDay> {
        let (nth, at, phase, step) = match Vec::from_iter(text.split(' '))[..] {
            [nth, "at", at] => (nth, at, "0", "1"),
            [nth, "at", at, "in", "month", phase, "of", step] => (nth, at, phase, step),
            _ => return None,
        };
        let number = |text: &str| text.parse::<i16>().ok().map(i64::from);
        let parts = at.split(':').zip([3600, 60, 1]).map(|(part, unit)| Some(number(part)? * unit));
        let time = parts.sum::<Option<i64>>().filter(|time| (0..DAY).contains(time))?;
        let (nth, step) = (number(nth).filter(|it| *it != 0)?, number(step).filter(|it| *it > 0)?);
        Some(BusinessDay::of(calendar, [nth, time, step, number(phase)?]))
    }

    fn months_from(&self, day: i64) -> impl Iterator<Item = i64> {
        let first = month_of(day) + (self.phase - month_of(day)).rem_euclid(self.step);
        (first..=month_of(self.calendar.repeats_by(day))).step_by(self.step as usize)
    }

    fn day_in(&self, month: i64) -> Option<i64> {
        let days = first_of_month(month)..first_of_month(month + 1);
        let mut open = days.filter(|day| self.calendar.is_open(*day));
        match self.nth {
            1.. => open.nth(self.nth as usize - 1),
            _ => open.nth_back(self.nth.unsigned_abs() as usize - 1),
        }
    }
}

impl Civil for BusinessDay {
    fn canonical(&self) -> &str {
        &self.canonical
    }

    fn describe(&self) -> String {
        let (every, place) = (every(Frequency::Monthly, self.step), self.calendar.label());
        let (nth, at) = (ordinal(self.nth), clock_time(self.time));
        format!("{every} on the {nth} business day{place} at {at}")
    }

    fn match_after(&self, civil: i64) -> Option<i64> {
        let days = self.months_from(civil.div_euclid(DAY)).filter_map(|month| self.day_in(month));
        days.map(|day| day * DAY + self.time).find(|at| *at > civil)
    }

    fn shortest_gap(&self) -> Span {
        civil::sampled_gap(self, 55 * 365 * DAY)
    }

    fn calendar(&self) -> Option<&Arc<Calendar>> {
        Some(&self.calendar)
    }

    /// A holiday that the count has passed over.
    fn detour_after(&self, after: i64, last: i64) -> Option<Detour> {
        let months = self.months_from(after).take_while(|month| first_of_month(*month) <= last);
        let mut counted = months.filter_map(|month| Some((month, self.day_in(month)?)));
        counted.find_map(|(month, found)| {
            let (first, end) = (first_of_month(month), first_of_month(month + 1));
            let mut days = if self.nth > 0 { first..found } else { found..end };
            let is_holiday = |day: i64| {
                !self.calendar.is_open(day) && !self.calendar.weekend[civil::weekday(day) as usize]
            };
            let day = days.find(|day| *day > after && *day <= last && is_holiday(*day))?;
            Some(Detour { day, moved_to: Some(found), why: self.calendar.why_closed(day) })
        })
    }
}
