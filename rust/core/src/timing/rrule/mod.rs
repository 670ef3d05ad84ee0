//! Recurrence rules, as in RFC 5545, on civil times.
//!
//! The next match is found by arithmetic on the period's number, so it costs the same however long
//! ago the rule began.

mod dates;
mod describe;
mod pattern;
mod rule;
mod text;

pub use self::describe::every;
use self::pattern::Pattern;
pub use self::rule::{Frequency, Rrule};
pub use self::text::Text;
use super::civil::{self, Civil};
use super::zone::DAY;
use crate::error::Checked;
use crate::time::Span;

/// The dates that a recurrence lists besides its rule. Each list is in order.
#[derive(Debug, Default)]
pub struct Listed {
    pub added: Vec<i64>,
    pub left_out: Vec<i64>,
    pub days_left_out: Vec<i64>,
}

#[derive(Debug)]
pub struct Recurrence {
    canonical: Box<str>,
    pattern: Option<Pattern>,
    listed: Listed,
}

impl Recurrence {
    pub const PREFIX: &str = "rrule ";

    /// `start` is DTSTART.
    pub fn new(rule: Option<Rrule>, start: Option<i64>, mut listed: Listed) -> Checked<Recurrence> {
        for list in [&mut listed.added, &mut listed.left_out, &mut listed.days_left_out] {
            list.sort_unstable();
            list.dedup();
        }
        let pattern = rule.map(|rule| Pattern::new(rule, start)).transpose()?;
        let canonical = [Recurrence::PREFIX, &text::write(pattern.as_ref(), &listed)].concat();
        let recurrence = Recurrence { canonical: canonical.into(), pattern, listed };
        match recurrence.match_after(BEFORE_ALL) {
            Some(_) => Ok(recurrence),
            None => Err(pattern::NEVER.into()),
        }
    }

    fn is_left_out(&self, civil: i64) -> bool {
        self.listed.left_out.binary_search(&civil).is_ok() || self.is_day_left_out(civil)
    }

    fn is_day_left_out(&self, civil: i64) -> bool {
        self.listed.days_left_out.binary_search(&civil.div_euclid(DAY)).is_ok()
    }
}

const BEFORE_ALL: i64 = crate::time::Time::MIN.seconds();

impl Civil for Recurrence {
    fn canonical(&self) -> &str {
        &self.canonical
    }

    fn describe(&self) -> String {
        describe::in_words(self.pattern.as_ref(), &self.listed)
    }

    fn match_after(&self, mut civil: i64) -> Option<i64> {
        loop {
            let added = self.listed.added.get(self.listed.added.partition_point(|at| *at <= civil));
            let by_rule = self.pattern.as_ref().and_then(|pattern| pattern.after(civil));
            civil = by_rule.into_iter().chain(added.copied()).min()?;
            if self.is_day_left_out(civil) {
                civil = (civil.div_euclid(DAY) + 1) * DAY - 1;
            } else if !self.is_left_out(civil) {
                return Some(civil);
            }
        }
    }

    fn matches_between(&self, from: i64, to: i64) -> u64 {
        let Listed { added, left_out, .. } = &self.listed;
        let lists = |list: &[i64]| {
            list.partition_point(|at| *at <= from) != list.partition_point(|at| *at <= to)
        };
        let ends_are_left_out = self.is_day_left_out(from + 1) || self.is_day_left_out(to);
        let is_plain = !(lists(added) || lists(left_out) || ends_are_left_out);
        let quickly = self.pattern.as_ref().filter(|_| is_plain).and_then(|it| it.count(from, to));
        quickly.unwrap_or_else(|| civil::count_one_by_one(self, from, to))
    }

    fn shortest_gap(&self) -> Span {
        civil::sampled_gap(self, BEFORE_ALL)
    }
}
