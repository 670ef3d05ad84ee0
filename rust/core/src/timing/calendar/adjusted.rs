//! A timing whose ticks on closed days are dropped, or moved to an open day.

use std::ops::RangeInclusive;
use std::sync::Arc;

use strum::{IntoStaticStr, VariantArray};

use super::Calendar;
use crate::error::Checked;
use crate::time::Span;
use crate::timing::civil::{self, Civil};
use crate::timing::zone::DAY;

#[derive(Debug, Clone, Copy, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum WhenClosed {
    Skip,
    Next,
    Previous,
}

/// What became of the ticks of one closed day.
#[derive(Debug, Clone, PartialEq)]
pub struct Detour {
    pub day: i64,
    pub moved_to: Option<i64>,
    pub why: String,
}

#[derive(Debug)]
pub struct Adjusted {
    canonical: Box<str>,
    base: Arc<dyn Civil>,
    calendar: Arc<Calendar>,
    when_closed: WhenClosed,
}

impl Adjusted {
    pub fn new(base: Arc<dyn Civil>, calendar: Arc<Calendar>, when_closed: WhenClosed) -> Adjusted {
        let canonical =
            format!("{}{} {}", base.canonical(), calendar.id, <&str>::from(when_closed));
        Adjusted { canonical: canonical.into(), base, calendar, when_closed }
    }

    pub fn checked(self) -> Checked<Adjusted> {
        match self.match_after(0) {
            Some(_) => Ok(self),
            None => Err("it never fires, as all its days are closed; see when_closed".into()),
        }
    }

    /// The open day on which the ticks of `day` fire.
    fn target(&self, day: i64) -> Option<i64> {
        match self.when_closed {
            WhenClosed::Skip => Some(day).filter(|day| self.calendar.is_open(*day)),
            WhenClosed::Next => self.calendar.open_from(day, 1),
            WhenClosed::Previous => self.calendar.open_from(day, -1),
        }
    }

    /// The days whose ticks fire on this open day.
    fn sources(&self, open: i64) -> RangeInclusive<i64> {
        const A_YEAR: i64 = 366;
        let beyond = |step: i64| self.calendar.open_from(open + step, step);
        match self.when_closed {
            WhenClosed::Skip => open..=open,
            WhenClosed::Next => beyond(-1).map_or(open - A_YEAR, |day| day + 1)..=open,
            WhenClosed::Previous => open..=beyond(1).map_or(open + A_YEAR, |day| day - 1),
        }
    }

    /// The first tick of `day` from this time of day on, as a time of day.
    fn first_time(&self, day: i64, from: i64) -> Option<i64> {
        Some(self.base.match_after(day * DAY + from - 1)? - day * DAY).filter(|time| *time < DAY)
    }
}

impl Civil for Adjusted {
    fn canonical(&self) -> &str {
        &self.canonical
    }

    fn describe(&self) -> String {
        let (base, place) = (self.base.describe(), self.calendar.label());
        match self.when_closed {
            WhenClosed::Skip => {
                format!("{}, on business days{place}", base.trim_end_matches(" every day"))
            }
            way => format!("{base}, or else on the {} business day{place}", <&str>::from(way)),
        }
    }

    fn match_after(&self, civil: i64) -> Option<i64> {
        let (today, now) = ((civil + 1).div_euclid(DAY), (civil + 1).rem_euclid(DAY));
        let (mut open, mut last) = (self.calendar.open_from(today, 1)?, None);
        loop {
            let (sources, from) = (self.sources(open), if open == today { now } else { 0 });
            if let Some(time) = sources.clone().filter_map(|day| self.first_time(day, from)).min() {
                return Some(open * DAY + time);
            }
            let next = self.base.match_after((sources.end() + 1) * DAY - 1)?.div_euclid(DAY);
            open = self.target(next).or_else(|| self.calendar.open_from(next, 1))?;
            if open > *last.get_or_insert_with(|| self.calendar.repeats_by(next)) {
                return None;
            }
        }
    }

    fn matches_between(&self, from: i64, to: i64) -> u64 {
        if self.when_closed != WhenClosed::Skip && !self.base.has_same_times_daily() {
            return civil::count_one_by_one(self, from, to);
        }
        let open_days = civil::by_day(from, to).filter(|(day, _)| self.calendar.is_open(*day));
        let each = open_days.filter_map(|(open, seconds)| {
            let between = |start| (start + seconds.start - 1, start + seconds.end - 1);
            let ranges = self.sources(open).map(|day| between(day * DAY));
            ranges.map(|(from, to)| self.base.matches_between(from, to)).max()
        });
        each.sum()
    }

    fn shortest_gap(&self) -> Span {
        match self.when_closed {
            WhenClosed::Skip => self.base.shortest_gap(),
            _ => civil::sampled_gap(self, 55 * 365 * DAY).min(self.base.shortest_gap()),
        }
    }

    fn is_fixed(&self) -> bool {
        self.base.is_fixed()
    }

    fn calendar(&self) -> Option<&Arc<Calendar>> {
        Some(&self.calendar)
    }

    fn detour_after(&self, day: i64, last: i64) -> Option<Detour> {
        let next = |day: &i64| Some(self.base.match_after((day + 1) * DAY - 1)?.div_euclid(DAY));
        let days = std::iter::successors(next(&day), next);
        let day = days.take_while(|day| *day <= last).find(|day| !self.calendar.is_open(*day))?;
        Some(Detour { day, moved_to: self.target(day), why: self.calendar.why_closed(day) })
    }
}
