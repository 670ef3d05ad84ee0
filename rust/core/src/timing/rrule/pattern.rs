//! The civil times that one rule matches.

use chrono::Datelike;

use super::{Frequency, Rrule};
use crate::error::Checked;
use crate::timing::civil::{LAST_DAY, by_day, date, weekday};
use crate::timing::zone::DAY;

pub const NEVER: &str = "it never fires, as no time matches all its parts";

/// How many days or periods are looked at for the first match. The calendar repeats in fewer days.
const FIRST_WITHIN: u64 = 300_000;
const COUNT_WITHIN: u64 = 10_000_000;

#[derive(Debug)]
pub struct Pattern {
    /// With what it takes from DTSTART filled in.
    pub rule: Rrule,
    pub start: i64,
    pub until: Option<i64>,
    /// The length of a period in seconds, if that is less than a day.
    unit: Option<i64>,
    /// The matching seconds of such a period, or else of a day, in order.
    pub offsets: Vec<i64>,
}

impl Pattern {
    /// A rule with no start counts its periods from the epoch.
    pub fn new(mut rule: Rrule, start: Option<i64>) -> Checked<Pattern> {
        let takes_its_day = rule.frequency > Frequency::Daily && !rule.names_days();
        if start.is_none() && (takes_its_day || rule.count.is_some()) {
            let need = if takes_its_day { "takes its day" } else { "counts" };
            return Err(format!("it {need} from its start; give start, or a DTSTART line"));
        }
        let start = start.unwrap_or_default();
        if takes_its_day {
            take_day(&mut rule, start.div_euclid(DAY));
        }
        let unit = [1, 60, 3600].get(rule.frequency as usize).copied();
        let mut offsets = vec![0];
        for (list, length, size) in
            [(&mut rule.hours, 3600, 24), (&mut rule.minutes, 60, 60), (&mut rule.seconds, 1, 60)]
        {
            if length < unit.unwrap_or(DAY) {
                list.extend(list.is_empty().then_some(start.div_euclid(length).rem_euclid(size)));
                let expand = |at: i64| list.iter().map(move |value| at + value * length);
                offsets = offsets.into_iter().flat_map(expand).collect();
            }
        }
        if unit.is_some() && !rule.positions.is_empty() {
            offsets = chosen(&rule.positions, offsets.len()).map(|at| offsets[at]).collect();
            offsets.sort_unstable();
            offsets.dedup();
        }

        let mut pattern = Pattern { until: rule.until, rule, start, unit, offsets };
        let mut last = pattern.search(start - 1, &mut { FIRST_WITHIN }).ok_or(NEVER)?;
        if let Some(count) = pattern.rule.count {
            let mut budget = COUNT_WITHIN;
            for _ in 1..count {
                let Some(next) = pattern.search(last, &mut budget) else { break };
                last = next;
            }
            if budget == 0 {
                return Err("its COUNT lies too far ahead; use UNTIL".into());
            }
            pattern.until = Some(last);
        }
        Ok(pattern)
    }

    /// The first match strictly after `civil`.
    pub fn after(&self, civil: i64) -> Option<i64> {
        self.search(civil, &mut { u64::MAX })
    }

    fn search(&self, civil: i64, budget: &mut u64) -> Option<i64> {
        let last = self.until.unwrap_or(i64::MAX).min(LAST_DAY * DAY);
        let mut from = self.start.max(civil + 1);
        while from <= last && *budget > 0 && !self.offsets.is_empty() {
            let tried = match self.unit {
                Some(unit) => self.try_short_period(from, unit),
                None => self.try_long_period(from),
            };
            match tried {
                Ok(found) => return Some(found).filter(|found| *found <= last),
                Err(later) => {
                    let days = ((later - from) / DAY).clamp(1, self.longest_period());
                    (from, *budget) = (later, budget.saturating_sub(days as u64));
                }
            }
        }
        None
    }

    fn longest_period(&self) -> i64 {
        [1, 1, 1, 1, 7, 31, 366][self.rule.frequency as usize]
    }

    /// The first of the rule's periods from `period` on. `first` is the one that it starts in.
    fn in_step(&self, period: i64, first: i64) -> i64 {
        period + (first - period).rem_euclid(self.rule.interval)
    }

    /// The first match from `from` on in one period, or else the time to go on from.
    fn try_long_period(&self, from: i64) -> Result<i64, i64> {
        let (rule, today) = (&self.rule, from.div_euclid(DAY));
        let period =
            self.in_step(rule.period_of(today), rule.period_of(self.start.div_euclid(DAY)));
        let days = rule.days_of(period);
        let found = if rule.positions.is_empty() {
            let mut rest = (days.start.max(today)..days.end).filter(|day| rule.allows(*day));
            rest.find_map(|day| self.offset_from(day * DAY, from))
        } else {
            let allowed = Vec::from_iter(days.clone().filter(|day| rule.allows(*day)));
            let each_day = self.offsets.len();
            let time = |at: usize| allowed[at / each_day] * DAY + self.offsets[at % each_day];
            let times = chosen(&rule.positions, allowed.len() * each_day).map(time);
            times.filter(|time| *time >= from).min()
        };
        found.ok_or(days.end * DAY)
    }

    fn try_short_period(&self, from: i64, unit: i64) -> Result<i64, i64> {
        let rule = &self.rule;
        let begins = self.in_step(from.div_euclid(unit), self.start.div_euclid(unit)) * unit;
        let next = |length: i64| (begins.div_euclid(length) + 1) * length;
        if begins > LAST_DAY * DAY || !rule.allows(begins.div_euclid(DAY)) {
            return Err(next(DAY));
        }
        for (list, length, size) in self.limits(unit) {
            if !list.contains(&begins.div_euclid(length).rem_euclid(size)) {
                return Err(next(length));
            }
        }
        self.offset_from(begins, from).ok_or(next(unit))
    }

    /// The BY parts that rule out whole periods, each with its unit and how many values it has.
    fn limits(&self, unit: i64) -> impl Iterator<Item = (&Vec<i64>, i64, i64)> {
        let Rrule { hours, minutes, seconds, .. } = &self.rule;
        let all = [(hours, 3600, 24), (minutes, 60, 60), (seconds, 1, 60)];
        all.into_iter().filter(move |(list, length, _)| *length >= unit && !list.is_empty())
    }

    fn offset_from(&self, begins: i64, from: i64) -> Option<i64> {
        Some(begins + self.offsets.get(self.offsets_before(from - begins) as usize)?)
    }

    fn offsets_before(&self, offset: i64) -> i64 {
        self.offsets.partition_point(|it| *it < offset) as i64
    }

    /// How many matches lie in `(from, to]`, where arithmetic can tell.
    pub fn count(&self, from: i64, to: i64) -> Option<u64> {
        let (rule, from) = (&self.rule, from.max(self.start - 1));
        let unit = self.unit.unwrap_or(DAY);
        if self.limits(unit).next().is_some() || (unit == DAY && !rule.positions.is_empty()) {
            return None;
        }
        // How many matches come before a time, if every day were allowed.
        let before = |civil: i64| {
            let (since, step) = (civil - self.start.div_euclid(unit) * unit, unit * rule.interval);
            since.div_euclid(step) * self.offsets.len() as i64
                + self.offsets_before(since.rem_euclid(step))
        };
        let first_period = rule.period_of(self.start.div_euclid(DAY));
        let days = by_day(from, to.min(self.until.unwrap_or(to)).max(from));
        let each =
            days.filter(|(day, _)| rule.allows(*day)).map(|(day, seconds)| match self.unit {
                Some(_) => before(day * DAY + seconds.end) - before(day * DAY + seconds.start),
                None if (rule.period_of(day) - first_period) % rule.interval != 0 => 0,
                None => self.offsets_before(seconds.end) - self.offsets_before(seconds.start),
            });
        Some(each.sum::<i64>() as u64)
    }
}

fn take_day(rule: &mut Rrule, start: i64) {
    if rule.frequency == Frequency::Weekly {
        return rule.weekdays.push((weekday(start), 0));
    }
    rule.month_days.push(date(start).day().into());
    if rule.frequency == Frequency::Yearly && rule.months.is_empty() {
        rule.months.push(date(start).month().into());
    }
}

/// The indices that BYSETPOS picks from a set of this size.
fn chosen(positions: &[i64], size: usize) -> impl Iterator<Item = usize> {
    let index = move |at: &i64| if *at > 0 { at - 1 } else { size as i64 + at };
    positions.iter().filter_map(move |at| usize::try_from(index(at)).ok().filter(|it| *it < size))
}
