//! `every="day", at={"hour": 3}` is another spelling of a cron expression.

use super::value::{Value, unknown};
use crate::error::Checked;
use crate::timing::cron::field::{WEEKDAYS, position_of};

/// Smallest first. A period has the first two, three or four of these.
const FIELDS: [&str; 4] = ["second", "minute", "hour", "weekday"];

#[derive(Debug, Clone, Copy)]
pub enum Period {
    Hour = 2,
    Day = 3,
    Week = 4,
}

impl Period {
    pub fn named(every: &Value) -> Option<Period> {
        let name = every.text().ok()?.trim();
        let periods = [("hour", Period::Hour), ("day", Period::Day), ("week", Period::Week)];
        periods.into_iter().find(|(word, _)| name.eq_ignore_ascii_case(word)).map(|(_, it)| it)
    }

    pub fn to_cron(self, at: Option<&Value>) -> Checked<String> {
        const MONDAY: u32 = 1;
        let mut values = [0, 0, 0, MONDAY];
        let entries = match at {
            None => &[][..],
            Some(Value::Map(entries)) => entries,
            Some(_) => return Err("it must be a mapping such as {'hour': 3, 'minute': 30}".into()),
        };
        for (key, value) in entries {
            let field = FIELDS.iter().position(|field| field == key);
            let field = field.ok_or_else(|| unknown("field", key, &FIELDS))?;
            if field >= self as usize {
                let (this, larger) =
                    (["hour", "day"][self as usize - 2], ["day", "week"][field - 2]);
                return Err(format!(
                    "{key} does not fit a job that runs every {this}; remove it, or use \
                     every='{larger}'"
                ));
            }
            values[field] =
                read(key, value).map_err(|cause| format!("{key} is {value}, but {cause}"))?;
        }
        let shown = |field: usize| {
            if field < self as usize { values[field].to_string() } else { "*".into() }
        };
        Ok(format!("{} {} {} * * {}", shown(0), shown(1), shown(2), shown(3)))
    }
}

fn read(field: &str, value: &Value) -> Checked<u32> {
    match field {
        "weekday" => (value.text().ok())
            .and_then(|name| position_of(&WEEKDAYS, &name.trim().to_uppercase()))
            .ok_or(
                "it must be a name such as 'monday' or 'mon'; libraries number them differently"
                    .into(),
            ),
        "hour" => value.whole(0, 23),
        _ => value.whole(0, 59),
    }
}
