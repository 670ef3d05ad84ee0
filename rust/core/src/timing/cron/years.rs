//! The year field, which only crontab files may restrict.

use std::collections::BTreeSet;

use chrono::{Datelike, NaiveDate};

use crate::error::Checked;

const FIRST: i32 = 1970;
const LAST: i32 = 2099;

#[derive(Debug, Clone)]
pub struct Years(BTreeSet<i32>);

impl Years {
    /// `None` stands for every year.
    pub fn parse(text: &str) -> Checked<Option<Years>> {
        if matches!(text, "*" | "?" | "*/1") {
            return Ok(None);
        }
        let read = |item: &str| {
            let year = |text: &str| text.parse().ok().filter(|it| (FIRST..=LAST).contains(it));
            let (range, step) = item.split_once('/').unwrap_or((item, "1"));
            let (first, last) = match range.split_once('-') {
                _ if range == "*" => (FIRST, LAST),
                Some((first, last)) => (year(first)?, year(last)?),
                None if range != item => (year(range)?, LAST),
                None => (year(range)?, year(range)?),
            };
            let step = step.parse().ok().filter(|step| *step > 0 && first <= last)?;
            Some((first..=last).step_by(step))
        };
        match text.split(',').map(read).collect::<Option<Vec<_>>>() {
            Some(items) => Ok(Some(Years(items.into_iter().flatten().collect()))),
            None => Err(format!("the year field is not understood; use {FIRST} to {LAST}, or *")),
        }
    }

    /// The first day from `day` on that is in one of these years. Both count from the epoch.
    pub fn first_day(&self, day: i64) -> Option<i64> {
        let year = NaiveDate::from_epoch_days(i32::try_from(day).ok()?)?.year();
        let new_year = NaiveDate::from_yo_opt(*self.0.range(year..).next()?, 1)?;
        Some(day.max(new_year.to_epoch_days().into()))
    }

    /// Each stretch of years, with `to` between its ends.
    pub fn spelled(&self, to: &str) -> Vec<String> {
        let years = Vec::from_iter(self.0.iter().copied());
        let spell = |stretch: &[i32]| match stretch {
            [first, .., last] => format!("{first}{to}{last}"),
            _ => stretch[0].to_string(),
        };
        years.chunk_by(|year, next| year + 1 == *next).map(spell).collect()
    }
}
