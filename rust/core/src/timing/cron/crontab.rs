//! The time fields of a crontab line, read as the program that the file was written for reads them.

use fastrand::Rng;

use super::Cron;
use super::dates::NO_DATE;
use super::field::{Field, Unit, exceeds};
use super::syntax::{Fields, expand_nickname};
use super::years::Years;
use crate::error::Checked;
use crate::timing::Rule;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// Debian's cron and cronie.
    Cron,
    Supercronic,
}

/// Returns the rule, and remarks on what may not be what its author meant. `seed` decides each `~`.
pub fn read(text: &str, dialect: Dialect, seed: u64) -> Checked<(Rule, Vec<String>)> {
    match text.to_lowercase().as_str() {
        "@reboot" => return Ok((Rule::Startup, Vec::new())),
        "@manual" => return Ok((Rule::Manual, Vec::new())),
        _ => {}
    }
    let text = expand_nickname(text)?.to_ascii_uppercase();
    let [second, minute, hour, day, month, weekday, year] =
        match Vec::from_iter(text.split_whitespace())[..] {
            [a, b, c, d, e] => ["0", a, b, c, d, e, "*"],
            [a, b, c, d, e, year] => ["0", a, b, c, d, e, year],
            [second, a, b, c, d, e, year] => [second, a, b, c, d, e, year],
            _ => return Err("it needs five time fields".into()),
        };
    let mut reader = Reader { dialect, rng: Rng::with_seed(seed), remarks: Vec::new() };
    let fields = Fields {
        second: reader.field(Unit::Second, second)?,
        minute: reader.field(Unit::Minute, minute)?,
        hour: reader.field(Unit::Hour, hour)?,
        day: reader.field(Unit::Day, day)?,
        month: reader.field(Unit::Month, month)?,
        weekday: reader.field(Unit::Weekday, weekday)?,
        years: Years::parse(year)?,
        both_days: false,
    };
    let rule = match without_empty_fields(fields.with_days_joined()).map(|it| Cron::new(&it)) {
        Some(Ok(cron)) => Rule::Civil(std::sync::Arc::new(cron)),
        Some(Err(cause)) if cause != NO_DATE => return Err(cause),
        _ => {
            reader.remarks.push("no time matches, so it runs only when it is triggered".into());
            Rule::Manual
        }
    };
    Ok((rule, reader.remarks))
}

/// `None` if nothing can match.
fn without_empty_fields(mut fields: Fields) -> Option<Fields> {
    if !fields.both_days && fields.day.is_empty() != fields.weekday.is_empty() {
        if fields.day.is_empty() { &mut fields.day } else { &mut fields.weekday }.fill();
        fields.both_days = true;
    }
    let Fields { second, minute, hour, day, month, weekday, .. } = &fields;
    let any_is_empty = [second, minute, hour, day, month, weekday].iter().any(|it| it.is_empty());
    (!any_is_empty).then_some(fields)
}

struct Reader {
    dialect: Dialect,
    rng: Rng,
    remarks: Vec<String>,
}

impl Reader {
    fn field(&mut self, unit: Unit, text: &str) -> Checked<Field> {
        let text = if text == "?" { "*" } else { text };
        let items = text.split(',').filter_map(|item| self.item(unit, item).transpose());
        let items: Vec<String> = items.collect::<Checked<_>>()?;
        let starred = match (self.dialect, unit) {
            (Dialect::Supercronic, Unit::Day | Unit::Weekday) => text == "*",
            _ => text.starts_with('*'),
        };
        Field::of(unit, items.iter().map(String::as_str), starred)
    }

    /// The same values in a form that `Field` takes, or `None` if there are none.
    fn item(&mut self, unit: Unit, item: &str) -> Checked<Option<String>> {
        let (label, (low, size)) = (unit.label(), unit.range());
        let (range, step) = item.split_once('/').map_or((item, None), |(a, b)| (a, Some(b)));
        let range = match (range.split_once('~'), range.split_once('-')) {
            (Some((first, last)), _) => self.random(unit, first, last, step)?,
            (_, Some((first, last))) if first != "L" && !last.contains(['#', 'L']) => {
                match (unit.value(first)?, unit.value(last)?) {
                    (first @ 1.., 0) if unit == Unit::Weekday => {
                        let remark = "runs up to Sunday, as in cronie; Debian's cron never runs it";
                        self.remarks.push(format!("{range} {remark}"));
                        format!("{first}-7")
                    }
                    (first, last) if first <= last => range.into(),
                    _ => {
                        self.remarks.push(format!(
                            "{range} in the {label} field runs backwards, and cron matches nothing \
                             with it; write two ranges"
                        ));
                        return Ok(None);
                    }
                }
            }
            _ => range.into(),
        };
        Ok(Some(match step {
            Some(step) if exceeds(step, size) => {
                let first = if range == "*" { low.to_string() } else { "its first value".into() };
                self.remarks.push(format!(
                    "{item} in the {label} field matches only {first}, since a step starts over \
                     where the field ends"
                ));
                format!("{range}/{size}")
            }
            Some(step) => format!("{range}/{step}"),
            None => range,
        }))
    }

    /// `a~b` is one value of the range. With a step, it is the range from a random offset.
    fn random(&mut self, unit: Unit, from: &str, to: &str, step: Option<&str>) -> Checked<String> {
        let (low, size) = unit.range();
        let end =
            |text: &str, default| if text.is_empty() { Ok(default) } else { unit.value(text) };
        let (first, last) = (end(from, low)?, end(to, low + size - 1)?);
        if last < first {
            return Err(format!("{from}~{to} runs backwards in the {} field", unit.label()));
        }
        Ok(match step.map(|step| step.parse().unwrap_or(size).clamp(1, size)) {
            Some(step) => format!("{}-{last}", self.rng.u32(first..=last.min(first + step - 1))),
            None => self.rng.u32(first..=last).to_string(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{Dialect::*, *};

    #[test]
    fn a_line_means_what_its_program_takes_it_to_mean() {
        for (text, dialect, expected, remarks) in [
            ("*/90 * * * *", Cron, "0 * * * *", 1),
            ("0 0 31 2 *", Cron, "@manual", 1),
            ("0 9 */100,1-7 * mon", Cron, "0 9 1-7 * +MON", 1),
            ("0 22-2 * * *", Cron, "@manual", 2),
            ("0 22-2,5 * * *", Cron, "0 5 * * *", 1),
            ("0 0 1 * 5-1", Cron, "0 0 1 * *", 1),
            ("0 0 * * sat-sun", Cron, "0 0 * * SUN,SAT", 1),
            ("0 0 */16 * 1", Cron, "0 0 1,17 * +MON", 0),
            ("0 0 */16 * 1", Supercronic, "0 0 1,17 * MON", 0),
            ("0 0 1 1 ? 2030-2032", Supercronic, "0 0 0 1 JAN * 2030-2032", 0),
            ("*/5 * * * * * *", Cron, "*/5 * * * * *", 0),
            ("7~7 3 * * *", Cron, "7 3 * * *", 0),
            ("@REBOOT", Cron, "@reboot", 0),
        ] {
            let (rule, said) = read(text, dialect, 1).unwrap();
            assert_eq!((rule.to_string().as_str(), said.len()), (expected, remarks), "{text}");
            assert_eq!(Rule::parse(expected).unwrap().to_string(), expected);
        }
    }
}
