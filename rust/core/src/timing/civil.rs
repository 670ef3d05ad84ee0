//! Timings that name times on the wall clock, and the rule for when that clock changes.
//!
//! Days and civil times count from the epoch, as in [`super::zone`].

use std::fmt::Debug;
use std::sync::Arc;

use chrono::NaiveDate;

use super::calendar::{Calendar, Detour};
use super::zone::{DAY, Resolved, Zone};
use crate::error::Checked;
use crate::time::{Span, Time};

/// Nothing fires after this day.
pub const LAST_DAY: i64 = Time::MAX.seconds() / DAY - 2;

pub trait Civil: Debug + Send + Sync {
    /// One spelling for all that fire alike. It is what the store holds.
    fn canonical(&self) -> &str;

    fn describe(&self) -> String;

    /// The first match strictly after `civil`.
    fn match_after(&self, civil: i64) -> Option<i64>;

    /// The shortest time between two fires, by the wall clock.
    fn shortest_gap(&self) -> Span;

    /// How many matches lie in `(from, to]`, which is a day at most.
    fn matches_between(&self, from: i64, to: i64) -> u64 {
        count_one_by_one(self, from, to)
    }

    /// Whether it names times of day, as opposed to following the wall clock.
    fn is_fixed(&self) -> bool {
        true
    }

    /// Whether every day that has matches has them at the same times.
    fn has_same_times_daily(&self) -> bool {
        false
    }

    fn calendar(&self) -> Option<&Arc<Calendar>> {
        None
    }

    /// The first closed day after `day` on which it would have fired.
    fn detour_after(&self, _day: i64, _last: i64) -> Option<Detour> {
        None
    }

    /// The first fire strictly after `after`.
    fn next(&self, after: Time, zone: Zone) -> Option<Time> {
        let after = after.clamp(Time::MIN, Time::MAX).seconds();
        let civil = zone.civil(after);
        let (found, matched) = self.search(civil, after, zone)?;
        // From the first pass of a repeated hour, civil times already passed come round again.
        let may_cross_a_change = found - after > DAY || matched - found != civil - after;
        if !self.is_fixed()
            && may_cross_a_change
            && let Resolved::Repeated { first, second } = zone.resolve(civil)
            && first == after
        {
            let set_back = zone.change_between(first, second);
            let (again, _) = self.search(zone.civil(set_back) - 1, set_back - 1, zone)?;
            return Some(Time::from_seconds(again.min(found)));
        }
        Some(Time::from_seconds(found))
    }

    /// The first instant after `after` that stands for a match later than `civil`, and that match.
    fn search(&self, mut civil: i64, after: i64, zone: Zone) -> Option<(i64, i64)> {
        loop {
            civil = self.match_after(civil)?;
            match zone.resolve(civil) {
                Resolved::Gap { end } if !self.is_fixed() => civil = zone.civil(end) - 1,
                resolved if resolved.earliest() > after => {
                    return Some((resolved.earliest(), civil));
                }
                Resolved::Repeated { second, .. } if !self.is_fixed() => {
                    return Some((second, civil));
                }
                _ => {}
            }
        }
    }

    /// How many fires lie in `(from, to]`, at a cost by the day and not by the fire.
    fn count(&self, from: Time, to: Time, zone: Zone) -> u64 {
        /// The longest that a clock change goes on to affect fires.
        const AFTERMATH: i64 = 3 * 3600;
        let (mut from, to) = (from.max(Time::MIN).seconds(), to.min(Time::MAX).seconds());
        let mut count = 0;
        while from < to {
            let offset = zone.offset(from - AFTERMATH);
            let steps = [to.min(from + DAY), to.min(from + 3600)];
            let steady = steps.into_iter().find(|end| zone.offset(*end) == offset);
            let end = steady.unwrap_or(steps[1]);
            count += match steady {
                Some(_) => self.matches_between(from + offset, end + offset),
                None => {
                    let fires = std::iter::successors(Some(Time::from_seconds(from)), |at| {
                        self.next(*at, zone)
                    });
                    fires.skip(1).take_while(|at| at.seconds() <= end).count() as u64
                }
            };
            from = end;
        }
        count
    }

    /// Refuses one whose only times are those that the zone skips each year.
    fn check_in(&self, zone: Zone) -> Checked<()> {
        const UNDER_LASTING_RULES: Time = Time::from_seconds(100 * 365 * DAY);
        if self.is_fixed()
            || self.match_after(UNDER_LASTING_RULES.seconds()).is_none()
            || self.next(UNDER_LASTING_RULES, zone).is_some()
        {
            return Ok(());
        }
        Err(format!(
            "it never fires in {}, whose clocks skip those times; choose another hour",
            zone.name()
        ))
    }

    /// The civil time that a fire stands for, which a gap may have moved it from.
    fn nominal(&self, fire: Time, zone: Zone) -> i64 {
        let civil = zone.civil(fire.seconds());
        let matched = self.match_after(zone.civil(fire.seconds() - 1));
        matched.filter(|_| self.is_fixed()).map_or(civil, |matched| matched.min(civil))
    }
}

/// The matches strictly after `civil`.
pub fn matches<C: Civil + ?Sized>(timing: &C, civil: i64) -> impl Iterator<Item = i64> {
    std::iter::successors(Some(civil), |at| timing.match_after(*at)).skip(1)
}

pub fn count_one_by_one<C: Civil + ?Sized>(timing: &C, from: i64, to: i64) -> u64 {
    matches(timing, from).take_while(|at| *at <= to).count() as u64
}

/// The shortest gap among the first matches after `civil`, for a timing that cannot work it out.
pub fn sampled_gap(timing: &impl Civil, civil: i64) -> Span {
    let sample = Vec::from_iter(matches(timing, civil).take(400));
    let gaps = sample.windows(2).map(|pair| Span::SECOND * (pair[1] - pair[0]));
    gaps.min().unwrap_or(Span::CENTURY)
}

/// Each day that `(from, to]` touches, with the seconds of it that are inside.
pub fn by_day(from: i64, to: i64) -> impl Iterator<Item = (i64, std::ops::Range<i64>)> {
    let (first, end) = (from + 1, to + 1);
    (first.div_euclid(DAY)..=to.div_euclid(DAY))
        .map(move |day| (day, (first - day * DAY).max(0)..(end - day * DAY).min(DAY)))
}

pub fn date(day: i64) -> NaiveDate {
    i32::try_from(day).ok().and_then(NaiveDate::from_epoch_days).unwrap_or_default()
}

pub fn day_of(date: NaiveDate) -> i64 {
    date.to_epoch_days().into()
}

/// Months count from January of year 0.
pub fn month_of(day: i64) -> i64 {
    use chrono::Datelike;
    i64::from(date(day).year()) * 12 + i64::from(date(day).month0())
}

pub fn first_of_month(month: i64) -> i64 {
    let year = i32::try_from(month.div_euclid(12)).unwrap_or(i32::MAX);
    NaiveDate::from_ymd_opt(year, month.rem_euclid(12) as u32 + 1, 1).map_or(LAST_DAY + 1, day_of)
}

/// From 0 for Sunday.
pub fn weekday(day: i64) -> i64 {
    (day + 4).rem_euclid(7)
}

/// Such as "09:30" or "09:30:15".
pub fn clock_time(seconds: i64) -> String {
    let text = format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    if seconds % 60 == 0 { text[..5].into() } else { text }
}
