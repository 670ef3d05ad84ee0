//! `every="day", at="03:00"`: another spelling of a cron expression or, with `step`, a recurrence.

use std::sync::Arc;

use super::value::{Value, unknown};
use crate::error::Checked;
use crate::timing::calendar::{BusinessDay, Calendar};
use crate::timing::civil::Civil;
use crate::timing::cron::field::{WEEKDAYS, position_of};
use crate::timing::rrule::{Frequency, Listed, Recurrence, Rrule};

const FIELDS: [&str; 6] = ["second", "minute", "hour", "weekday", "day", "business_day"];
const PERIODS: [(&str, Frequency); 4] = [
    ("hour", Frequency::Hourly),
    ("day", Frequency::Daily),
    ("week", Frequency::Weekly),
    ("month", Frequency::Monthly),
];

/// A period of the calendar, and the moment within it.
#[derive(Debug, Clone, Copy)]
pub struct Period {
    word: &'static str,
    frequency: Frequency,
    /// By `FIELDS`.
    at: [Option<i64>; FIELDS.len()],
}

impl Period {
    pub fn named(every: &Value) -> Option<Period> {
        let name = every.text().ok()?.trim();
        let found = PERIODS.into_iter().find(|(word, _)| name.eq_ignore_ascii_case(word));
        found.map(|(word, frequency)| Period { word, frequency, at: Default::default() })
    }

    pub fn at(mut self, at: &Value) -> Checked<Period> {
        let entries = match at {
            Value::Map(entries) => entries.clone(),
            Value::Text(text) => fields_in(text)
                .ok_or("write a time such as '09:30' or ':15', or a mapping such as {'day': 15}")?,
            _ => return Err("it must be a time such as '09:30', or a mapping of fields".into()),
        };
        for (key, value) in &entries {
            let field = FIELDS.iter().position(|field| field == key);
            let field = field.ok_or_else(|| unknown("field", key, &FIELDS))?;
            let (larger, frequency) = PERIODS[field.clamp(1, 4) - 1];
            if self.frequency < frequency || (key == "weekday" && self.frequency > frequency) {
                return Err(format!(
                    "{key} does not fit a job that runs every {}; remove it, or use \
                     every='{larger}'",
                    self.word
                ));
            }
            let read =
                read(key, value).map_err(|cause| format!("{key} is {value}, but {cause}"))?;
            self.at[field] = Some(read);
        }
        match self.at {
            [.., Some(_), Some(_)] => Err("it has both day and business_day; keep one".into()),
            _ => Ok(self),
        }
    }

    pub fn counts_business_days(self) -> bool {
        self.at[5].is_some()
    }

    /// Its second, minute, hour, weekday and day. What was left out is the start of the period.
    fn values(self) -> [i64; 5] {
        std::array::from_fn(|field| self.at[field].unwrap_or([0, 0, 0, 1, 1][field]))
    }

    pub fn to_cron(self) -> String {
        let [second, minute, hour, weekday, day] = self.values();
        let day = if day < 0 { format!("L-{}", -day - 1) } else { day.to_string() };
        let rest = match self.frequency {
            Frequency::Hourly => "* * * *".into(),
            Frequency::Weekly => format!("{hour} * * {weekday}"),
            Frequency::Monthly => format!("{hour} {day} * *"),
            _ => format!("{hour} * * *"),
        };
        format!("{second} {minute} {rest}")
    }

    /// Steps count from its first tick at or after the civil time `start`, or after the epoch.
    pub fn in_steps(self, step: i64, start: Option<i64>) -> Checked<Recurrence> {
        let [second, minute, hour, weekday, day] = self.values();
        let mut rule = Rrule::every(self.frequency, 1);
        (rule.seconds, rule.minutes) = (vec![second], vec![minute]);
        rule.hours.extend((self.frequency > Frequency::Hourly).then_some(hour));
        rule.weekdays.extend((self.frequency == Frequency::Weekly).then_some((weekday, 0)));
        rule.month_days.extend((self.frequency == Frequency::Monthly).then_some(day));
        let first = Recurrence::new(Some(rule.clone()), start, Listed::default())?
            .match_after(start.unwrap_or_default() - 1);
        Recurrence::new(Some(Rrule { interval: step, ..rule }), first, Listed::default())
    }

    pub fn in_business_days(
        self,
        calendar: Arc<Calendar>,
        step: i64,
        start: Option<i64>,
    ) -> Checked<BusinessDay> {
        let ([second, minute, hour, ..], nth) = (self.values(), self.at[5].unwrap_or(1));
        BusinessDay::new(calendar, [nth, hour * 3600 + minute * 60 + second, step], start)
    }
}

/// The fields of text such as "09:30", "9:30:15 pm", "tuesday 09:00" or ":15".
fn fields_in(text: &str) -> Option<Vec<(String, Value)>> {
    let text = text.trim().to_lowercase();
    let (weekday, time) =
        text.split_at(text.find(|c: char| !c.is_alphabetic()).unwrap_or(text.len()));
    let half = ["am", "pm"].iter().position(|half| time.ends_with(half));
    let time = time[..time.len() - half.map_or(0, |_| 2)].trim();
    let mut fields =
        Vec::from_iter((!weekday.is_empty()).then(|| ("weekday", Value::Text(weekday.into()))));
    let parts = Vec::from_iter(time.split(':'));
    if parts.len() > 3
        || (parts.len() == 1 && half.is_none() && (weekday.is_empty() || !time.is_empty()))
    {
        return None;
    }
    for (at, (name, part)) in ["hour", "minute", "second"].into_iter().zip(parts).enumerate() {
        let number = match (at, half) {
            (0, None) if part.is_empty() => continue,
            (0, Some(half)) => {
                part.parse().ok().filter(|it: &u8| (1..=12).contains(it))? % 12 + 12 * half as u8
            }
            _ => part.parse().ok()?,
        };
        fields.push((name, Value::Number(number.into())));
    }
    Some(fields.into_iter().map(|(name, value)| (name.into(), value)).collect())
}

pub fn weekday(value: &Value) -> Checked<i64> {
    let found = value.text().ok().and_then(|it| position_of(&WEEKDAYS, &it.trim().to_uppercase()));
    let usage = "it must be a name such as 'monday' or 'mon'; libraries number them differently";
    found.map(i64::from).ok_or(usage.into())
}

fn read(field: &str, value: &Value) -> Checked<i64> {
    let from_either_end = |most: u32| match value {
        Value::Number(n) if *n < 0.0 => Value::Number(-n).whole(1, most).map(|n| -i64::from(n)),
        _ => value.whole(1, most).map(i64::from),
    };
    match field {
        "weekday" => weekday(value),
        "day" => from_either_end(28).map_err(|cause| {
            cause
                + ", which every month has, or -1 for the last; a cron expression such as \
                     '0 9 15,31 * *' takes any days, and leaves out months that lack them"
        }),
        "business_day" => from_either_end(31).map_err(|cause| cause + ", or -1 for the last"),
        "hour" => value.whole(0, 23).map(i64::from),
        _ => value.whole(0, 59).map(i64::from),
    }
}
