//! A cron expression in English.

use super::field::{Field, Special, Unit, members};
use super::syntax::Fields;
use crate::text::{counted, ordinal};

pub fn in_words(fields: &Fields) -> String {
    let mut text = times(fields);
    let days = match (fields.day.is_full(), fields.weekday.is_full()) {
        (true, true)
            if text.starts_with("At") && !text.contains("every") && !fields.hour.is_full() =>
        {
            " every day".into()
        }
        (true, true) => String::new(),
        (true, false) => format!(" on {}", days(&fields.weekday)),
        (false, true) => format!(" on {}", days(&fields.day)),
        (false, false) => {
            let link = if fields.both_days { "if it is" } else { "and on" };
            format!(" on {}, {link} {}", days(&fields.day), days(&fields.weekday))
        }
    };
    text += &days;
    if !fields.month.is_full() {
        text += &format!(", in {}", joined(values(&fields.month)));
    }
    if let Some(years) = &fields.years {
        text += &format!(", in {}", joined(years.spelled(" to ")));
    }
    text
}

fn times(fields: &Fields) -> String {
    let (second, minute, hour) = (&fields.second, &fields.minute, &fields.hour);
    let size = |field: &Field| field.bits.count_ones();
    let on_the_minute = second.bits == 1;
    if size(second) == 1 && size(minute) * size(hour) <= 6 {
        let seconds = match second.bits.trailing_zeros() {
            0 => String::new(),
            second => format!(":{second:02}"),
        };
        let clock =
            members(hour.bits).flat_map(|hour| members(minute.bits).map(move |m| (hour, m)));
        return format!("At {}", joined(clock.map(|(h, m)| format!("{h:02}:{m:02}{seconds}"))));
    }

    let mut parts = Vec::new();
    if !on_the_minute {
        parts.push(phrase(second));
    }
    let on_the_hour = on_the_minute && minute.bits == 1;
    let implied = |field: &Field, finer: &Field| field.is_full() && even_stride(finer).is_some();
    if !on_the_hour && !implied(minute, second) {
        parts.push(phrase(minute));
    }
    let last_minute = if on_the_hour { 0 } else { 59 };
    match hour.stretches()[..] {
        _ if implied(hour, minute) => {}
        [(first, last)] if !hour.is_full() => {
            let hourly = if on_the_hour { "every hour " } else { "" };
            parts.push(format!("{hourly}from {first:02}:00 to {last:02}:{last_minute:02}"));
        }
        _ => parts.push(phrase(hour)),
    }
    let text = parts.join(", ");
    text[..1].to_uppercase() + &text[1..]
}

/// `*/25` in minutes is not every 25 minutes: it starts over each hour.
fn even_stride(field: &Field) -> Option<u32> {
    field.stride().filter(|step| field.unit.range().1.is_multiple_of(*step))
}

fn phrase(field: &Field) -> String {
    let label = field.unit.label();
    match even_stride(field) {
        Some(1) => format!("every {label}"),
        Some(step) => format!("every {step} {label}s"),
        _ if field.bits.count_ones() == 1 => format!("at {label} {}", joined(values(field))),
        _ => format!("at {label}s {}", joined(values(field))),
    }
}

fn days(field: &Field) -> String {
    let weekday = |value| word(Unit::Weekday, value);
    let mut items = values(field);
    items.extend(field.specials.iter().map(|special| match *special {
        Special::NearestWeekday(day) => format!("the weekday nearest {}", word(Unit::Day, day)),
        Special::LastWeekday => "the last weekday".into(),
        Special::LastDay => "the last day".into(),
        Special::BeforeLastDay(days) => format!("{} before the last day", counted(days, "day")),
        Special::Nth { nth, weekday: day } => format!("{} {}", word(Unit::Day, nth), weekday(day)),
        Special::Last { weekday: day } => format!("the last {}", weekday(day)),
    }));
    let within_month = field.unit == Unit::Day || !field.specials.is_empty();
    joined(items) + if within_month { " of the month" } else { "" }
}

fn values(field: &Field) -> Vec<String> {
    let word = |value| word(field.unit, value);
    (field.stretches().into_iter())
        .flat_map(|(first, last)| match last - first {
            0 | 1 => (first..=last).map(word).collect(),
            _ => vec![format!("{} to {}", word(first), word(last))],
        })
        .collect()
}

pub fn word(unit: Unit, value: u32) -> String {
    match (unit.names().get((value - unit.range().0) as usize), unit, value) {
        (Some(name), ..) => name[..1].to_string() + &name[1..].to_lowercase(),
        (_, Unit::Day, _) => format!("the {}", ordinal(value.into())),
        _ => value.to_string(),
    }
}

pub fn joined(items: impl IntoIterator<Item = String>) -> String {
    let mut items: Vec<String> = items.into_iter().collect();
    match items.pop() {
        Some(last) if !items.is_empty() => format!("{} and {last}", items.join(", ")),
        last => last.unwrap_or_default(),
    }
}
