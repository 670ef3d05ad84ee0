//! A recurrence in English.

use super::pattern::Pattern;
use super::{Frequency, Listed, Rrule};
use crate::text::{counted, ordinal};
use crate::timing::civil::{clock_time, date};
use crate::timing::cron::describe::{joined, word};
use crate::timing::cron::field::Unit;
use crate::timing::zone::DAY;

pub fn in_words(pattern: Option<&Pattern>, listed: &Listed) -> String {
    let dates = |count: usize| counted(count as u64, "listed date");
    let mut text = match (pattern, listed.added.len()) {
        (Some(pattern), 0) => of_pattern(pattern),
        (Some(pattern), added) => format!("{}, and on {}", of_pattern(pattern), dates(added)),
        (None, added) => format!("On {}", dates(added)),
    };
    if let left_out @ 1.. = listed.left_out.len() + listed.days_left_out.len() {
        text += &format!(", except on {}", dates(left_out));
    }
    text
}

/// Such as "Every month" or "Every 2 weeks".
pub fn every(frequency: Frequency, interval: i64) -> String {
    let unit = ["second", "minute", "hour", "day", "week", "month", "year"][frequency as usize];
    format!("Every {}", if interval == 1 { unit.into() } else { counted(interval as u64, unit) })
}

fn of_pattern(Pattern { rule, until, offsets, .. }: &Pattern) -> String {
    let mut text = every(rule.frequency, rule.interval) + &days(rule);
    if rule.frequency >= Frequency::Daily && offsets.len() <= 6 {
        text += &format!(" at {}", joined(offsets.iter().copied().map(clock_time)));
    } else {
        for (list, unit) in [(&rule.hours, "hour"), (&rule.minutes, "minute")] {
            text += &numbered(", at", unit, list);
        }
        if rule.seconds != [0] || rule.frequency == Frequency::Secondly {
            text += &numbered(", at", "second", &rule.seconds);
        }
    }
    if !rule.positions.is_empty() {
        text += &format!(", but only {} of those", joined(rule.positions.iter().map(nth)));
    }
    text + &until.map_or(String::new(), |until| format!(", until {}", date(until.div_euclid(DAY))))
}

fn days(rule: &Rrule) -> String {
    let mut weekdays = rule.weekdays.clone();
    weekdays.sort_by_key(|(day, _)| (day - rule.week_start).rem_euclid(7));
    let weekday = |(day, place): &(i64, i64)| match (place, word(Unit::Weekday, *day as u32)) {
        (0, name) => name,
        (_, name) => format!("{} {name}", nth(place)),
    };
    let day = |place: &i64| nth(place) + if *place < 0 { " day" } else { "" };
    let conditions = [
        joined(rule.month_days.iter().map(day)),
        joined(rule.year_days.iter().map(|place| format!("{} day of the year", nth(place)))),
        match weekdays[..] == [1, 2, 3, 4, 5].map(|day| (day, 0)) {
            true => "Monday to Friday".into(),
            false => joined(weekdays.iter().map(weekday)),
        },
    ];
    let conditions = Vec::from_iter(conditions.into_iter().filter(|it| !it.is_empty()));
    let months = joined(rule.months.iter().map(|month| word(Unit::Month, *month as u32)));
    let led_by = |lead, text: String| if text.is_empty() { text } else { format!("{lead} {text}") };
    led_by(" on", conditions.join(" if it is "))
        + &numbered(" in", "week", &rule.weeks)
        + &led_by(" in", months)
}

fn nth(place: &i64) -> String {
    format!("the {}", ordinal(*place))
}

fn numbered(lead: &str, unit: &str, list: &[i64]) -> String {
    let plural = if list.len() == 1 { "" } else { "s" };
    let text = format!("{lead} {unit}{plural} {}", joined(list.iter().map(i64::to_string)));
    if list.is_empty() { String::new() } else { text }
}
