//! Cron in a time zone, with the clock-change rule.

pub mod crontab;
mod dates;
mod describe;
pub(crate) mod field;
mod pattern;
mod syntax;
mod years;

use self::pattern::Pattern;
use self::syntax::Fields;
use super::zone::{DAY, Resolved, Zone};
use crate::error::Checked;
use crate::time::{Span, Time};

#[derive(Debug)]
pub struct Cron {
    canonical: Box<str>,
    pattern: Pattern,
    fixed: bool,
}

impl Cron {
    pub fn parse(text: &str) -> Checked<Cron> {
        Cron::new(&Fields::parse(text)?)
    }

    pub(super) fn from_canonical(text: &str) -> Checked<Cron> {
        Cron::new(&Fields::parse_any_length(text)?)
    }

    fn new(fields: &Fields) -> Checked<Cron> {
        Ok(Cron {
            pattern: Pattern::new(fields)?,
            canonical: fields.canonical().into(),
            fixed: fields.is_fixed(),
        })
    }

    /// One spelling for all expressions that fire alike.
    pub fn canonical(&self) -> &str {
        &self.canonical
    }

    pub fn describe(&self) -> String {
        Fields::parse_any_length(&self.canonical)
            .map_or_else(|_| self.canonical.to_string(), |fields| describe::in_words(&fields))
    }

    /// Refuses one whose only times are those that the zone skips each year.
    pub fn check_in(&self, zone: Zone) -> Checked<()> {
        const UNDER_LASTING_RULES: Time = Time::from_seconds(100 * 365 * DAY);
        let ends = self.pattern.years.is_some();
        if self.fixed || ends || self.next(UNDER_LASTING_RULES, zone).is_some() {
            return Ok(());
        }
        Err(format!(
            "it never fires in {}, whose clocks skip those times; choose another hour",
            zone.name()
        ))
    }

    /// The first fire strictly after `after`.
    pub fn next(&self, after: Time, zone: Zone) -> Option<Time> {
        let after = after.clamp(Time::MIN, Time::MAX).seconds();
        let civil = zone.civil(after);
        let (found, matched) = self.search(civil, after, zone)?;
        // From the first pass of a repeated hour, civil times already passed come round again.
        let may_cross_a_change = found - after > DAY || matched - found != civil - after;
        if !self.fixed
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
            civil = self.pattern.after(civil)?;
            match zone.resolve(civil) {
                Resolved::Gap { end } if !self.fixed => civil = zone.civil(end) - 1,
                resolved if resolved.earliest() > after => {
                    return Some((resolved.earliest(), civil));
                }
                Resolved::Repeated { second, .. } if !self.fixed => return Some((second, civil)),
                _ => {}
            }
        }
    }

    /// How many fires lie in `(from, to]`, at a cost by the day and not by the fire.
    pub fn count(&self, from: Time, to: Time, zone: Zone) -> u64 {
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
                Some(_) => self.pattern.count(from + offset, end + offset),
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

    /// The shortest time between two fires, by the wall clock.
    pub fn shortest_gap(&self) -> Span {
        Span::SECOND * self.pattern.shortest_gap()
    }

    /// The civil time that a fire stands for, which a gap may have moved it from.
    pub(super) fn nominal(&self, fire: Time, zone: Zone) -> i64 {
        let civil = zone.civil(fire.seconds());
        let matched = self.pattern.after(zone.civil(fire.seconds() - 1));
        matched.filter(|_| self.fixed).map_or(civil, |matched| matched.min(civil))
    }
}
