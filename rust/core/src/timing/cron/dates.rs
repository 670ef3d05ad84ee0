//! The dates that an expression matches. croner decides them, once, for every shape of month.

use std::cell::RefCell;
use std::sync::Arc;

use chrono::{Datelike, NaiveDate};
use croner::time::days_in_month;
use foldhash::HashMap;
use once_cell::race::OnceBox;

use crate::error::Checked;

/// Weekdays and leap years repeat in this many days, within a century.
const CYCLE: i64 = 28 * 365 + 7;
/// 2001-01-01, where such a cycle starts, in days since the epoch.
const CYCLE_START: i64 = 11_323;

pub const NO_DATE: &str = "it never fires, as no date matches; L is the last day of a month, and \
                           '@manual' is for a schedule that runs only when asked";

#[derive(Debug)]
pub struct Dates {
    months: u16,
    /// One bit a day, by the month's length from 28 and the weekday of its 1st from Sunday.
    days: [[u32; 7]; 4],
    shortest_gap: OnceBox<i64>,
}

impl Dates {
    /// Takes the day, month and weekday fields. Expressions differ mostly in their times.
    pub fn shared(fields: String) -> Checked<Arc<Dates>> {
        const REMEMBERED: usize = 1_024;
        thread_local! {
            static KNOWN: RefCell<HashMap<String, Arc<Dates>>> = RefCell::default();
        }
        KNOWN.with_borrow_mut(|known| {
            if let Some(dates) = known.get(&fields) {
                return Ok(dates.clone());
            }
            if known.len() >= REMEMBERED {
                known.clear();
            }
            let dates = Arc::new(Dates::new(&fields)?);
            Ok(known.entry(fields).or_insert(dates).clone())
        })
    }

    fn new(fields: &str) -> Checked<Dates> {
        let bits = |last: u32, matches: &dyn Fn(u32) -> bool| {
            (1..=last).filter(|value| matches(*value)).fold(0_u32, |bits, value| bits | 1 << value)
        };
        let (mut days, mut months) = ([[0; 7]; 4], 0);
        for (days, (year, month)) in
            days.iter_mut().zip([(2001, 2), (2004, 2), (2001, 4), (2001, 1)])
        {
            let length = days_in_month(year, month);
            let cron = format!("* * {}", for_length(fields, length)).parse::<croner::Cron>();
            let pattern = cron.map_err(|error| error.to_string())?.pattern;
            *days = std::array::from_fn(|first| {
                bits(length, &|day| {
                    let weekday =
                        croner::Weekday::from_days_from_sunday((first as u32 + day - 1) % 7);
                    pattern.day_match(year, month, day, weekday).unwrap_or(false)
                })
            });
            months = bits(12, &|month| pattern.month_match(month).unwrap_or(false)) as u16;
        }
        let dates = Dates { months, days, shortest_gap: OnceBox::new() };
        match dates.first(CYCLE_START, CYCLE_START + CYCLE) {
            Some(_) => Ok(dates),
            None => Err(NO_DATE.into()),
        }
    }

    /// The fewest days between two matches.
    pub fn shortest_gap(&self) -> i64 {
        *self.shortest_gap.get_or_init(|| {
            let after = |day: &i64| self.first(day + 1, CYCLE_START + 2 * CYCLE);
            let days = Vec::from_iter(std::iter::successors(after(&CYCLE_START), after));
            Box::new(days.windows(2).map(|pair| pair[1] - pair[0]).min().unwrap_or(CYCLE))
        })
    }

    /// The first match in `from..=last`, in days since the epoch.
    pub fn first(&self, from: i64, last: i64) -> Option<i64> {
        let date = NaiveDate::from_epoch_days(i32::try_from(from).ok()?)?;
        let (mut year, mut month, mut earliest) = (date.year(), date.month(), date.day());
        let mut day_zero = from - i64::from(earliest);
        while day_zero < last {
            let length = days_in_month(year, month);
            // The epoch was a Thursday.
            let days = self.days[length as usize - 28][(day_zero + 5).rem_euclid(7) as usize];
            if self.months >> month & 1 == 1 && days >> earliest != 0 {
                let day = day_zero + i64::from(earliest + (days >> earliest).trailing_zeros());
                return (day <= last).then_some(day);
            }
            day_zero += i64::from(length);
            (year, month, earliest) =
                if month == 12 { (year + 1, 1, 1) } else { (year, month + 1, 1) };
        }
        None
    }
}

/// Replaces each `L-n`, which croner lacks, with the day that it is in a month of this length.
fn for_length(fields: &str, length: u32) -> String {
    const IN_NO_SHORT_MONTH: u32 = 31;
    let (days, rest) = fields.split_once(' ').unwrap_or_default();
    let days = days.split(',').map(|item| match item.strip_prefix("L-").map(str::parse::<u32>) {
        Some(Ok(back)) if back < length => (length - back).to_string(),
        Some(_) => IN_NO_SHORT_MONTH.to_string(),
        None => item.into(),
    });
    format!("{} {rest}", Vec::from_iter(days).join(","))
}
