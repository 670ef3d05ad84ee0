//! Cron expressions.

pub mod crontab;
mod dates;
pub(super) mod describe;
pub(crate) mod field;
mod pattern;
mod syntax;
mod years;

use self::pattern::Pattern;
use self::syntax::Fields;
use super::civil::Civil;
use crate::error::Checked;
use crate::time::Span;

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
}

impl Civil for Cron {
    fn canonical(&self) -> &str {
        &self.canonical
    }

    fn describe(&self) -> String {
        Fields::parse_any_length(&self.canonical)
            .map_or_else(|_| self.canonical.to_string(), |fields| describe::in_words(&fields))
    }

    fn match_after(&self, civil: i64) -> Option<i64> {
        self.pattern.after(civil)
    }

    fn matches_between(&self, from: i64, to: i64) -> u64 {
        self.pattern.count(from, to)
    }

    fn shortest_gap(&self) -> Span {
        Span::SECOND * self.pattern.shortest_gap()
    }

    fn is_fixed(&self) -> bool {
        self.fixed
    }

    fn has_same_times_daily(&self) -> bool {
        true
    }
}
