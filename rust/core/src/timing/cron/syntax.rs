//! A whole cron expression: checked, and brought to one canonical spelling.

use super::describe::word;
use super::field::{Field, Unit};
use super::years::Years;
use crate::error::Checked;
use crate::text::quoted;
use crate::time::Span;

const LONGEST: usize = 1_000;
const LAYOUT: &str = "write 5 fields (minute hour day month weekday), or 6 with seconds first";

#[derive(Debug)]
pub struct Fields {
    pub second: Field,
    pub minute: Field,
    pub hour: Field,
    pub day: Field,
    pub month: Field,
    pub weekday: Field,
    pub years: Option<Years>,
    /// Whether a date must match both day fields, rather than either.
    pub both_days: bool,
}

impl Fields {
    pub fn parse(text: &str) -> Checked<Fields> {
        if text.chars().nth(LONGEST).is_some() {
            return Err("a cron expression is 1,000 characters at most".into());
        }
        let fields = Fields::parse_any_length(text)?;
        if fields.years.is_some() {
            return Err(format!(
                "it has 7 fields, and years are not supported; {LAYOUT}, and bound the schedule \
                 with once, start or end"
            ));
        }
        Ok(fields)
    }

    /// For canonical text, which may be longer than what was typed.
    pub fn parse_any_length(text: &str) -> Checked<Fields> {
        let words = words_of(expand_nickname(text.trim())?);
        refuse_other_dialects(text.trim(), &words)?;
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let [second, minute, hour, day, month, weekday, year] = match words[..] {
            [a, b, c, d, e] => ["0", a, b, c, d, e, "*"],
            [second, a, b, c, d, e] => [second, a, b, c, d, e, "*"],
            [second, a, b, c, d, e, year] => [second, a, b, c, d, e, year],
            [] => return Err(format!("it is empty; {LAYOUT}")),
            [_] => return Err(format!("it has 1 field; {LAYOUT}")),
            _ => return Err(format!("it has {} fields; {LAYOUT}", words.len())),
        };
        if let Some(number) = weekday_number(weekday).filter(|_| day == "?") {
            let name = |day: usize| word(Unit::Weekday, day as u32);
            let (quartz, cron) = (name((number + 6) % 7), name(number % 7));
            return Err(match number {
                0 => "with ?, a weekday number is ambiguous: Quartz has no 0; write SUN".into(),
                _ => format!(
                    "with ?, a weekday number is ambiguous: Quartz reads {number} as {quartz} and \
                     cron as {cron}; write the names, such as {} for Quartz's meaning",
                    quartz[..3].to_uppercase()
                ),
            });
        }
        let (plus, weekday) = weekday.strip_prefix('+').map_or((false, weekday), |w| (true, w));
        let any = |field| if field == "?" { "*" } else { field };
        let fields = Fields {
            second: Field::parse(Unit::Second, second)?,
            minute: Field::parse(Unit::Minute, minute)?,
            hour: Field::parse(Unit::Hour, hour)?,
            day: Field::parse(Unit::Day, any(day))?,
            month: Field::parse(Unit::Month, month)?,
            weekday: Field::parse(Unit::Weekday, any(weekday))?,
            years: Years::parse(year)?,
            both_days: plus,
        };
        Ok(fields.with_days_joined())
    }

    /// Applies cron's rule: a date must match both day fields if either starts with a star.
    pub(super) fn with_days_joined(mut self) -> Fields {
        self.both_days |= self.day.starred || self.weekday.starred;
        if !self.both_days && (self.day.is_full() || self.weekday.is_full()) {
            self.day.fill();
            self.weekday.fill();
            self.both_days = true;
        }
        self
    }

    /// Whether it names times of day, as opposed to following the wall clock.
    pub fn is_fixed(&self) -> bool {
        !self.minute.starred && !self.hour.starred
    }

    /// The day, month and weekday fields, spelled so that croner and system cron agree on them.
    pub fn canonical_dates(&self) -> String {
        let spell = |field: &Field| if field.is_full() { "*".into() } else { field.as_list() };
        let restricted = !self.day.is_full() && !self.weekday.is_full();
        let plus = if self.both_days && restricted { "+" } else { "" };
        let day = if self.weekday.is_full() { self.day.as_shortest() } else { spell(&self.day) };
        format!("{day} {} {plus}{}", self.month.as_shortest(), spell(&self.weekday))
    }

    pub fn canonical(&self) -> String {
        let (minute, hour) = match (self.minute.as_star(), self.hour.as_star()) {
            _ if self.is_fixed() => (self.minute.as_list(), self.hour.as_list()),
            // A star has to survive, or the expression would become a fixed one.
            (None, None) if self.minute.starred => {
                (self.minute.behind_a_star(), self.hour.as_list())
            }
            (None, None) => (self.minute.as_list(), self.hour.behind_a_star()),
            _ => (self.minute.as_shortest(), self.hour.as_shortest()),
        };
        let dates = self.canonical_dates();
        let all = || format!("{} {minute} {hour} {dates}", self.second.as_shortest());
        match (self.second.bits, &self.years) {
            (_, Some(years)) => format!("{} {}", all(), years.spelled("-").join(",")),
            (1, None) => format!("{minute} {hour} {dates}"),
            (_, None) => all(),
        }
    }
}

pub(super) fn expand_nickname(text: &str) -> Checked<&str> {
    let Some(nickname) = text.strip_prefix('@') else { return Ok(text) };
    Ok(match nickname.to_lowercase().as_str() {
        "hourly" => "0 * * * *",
        "daily" | "midnight" => "0 0 * * *",
        "weekly" => "0 0 * * 0",
        "monthly" => "0 0 1 * *",
        "yearly" | "annually" => "0 0 1 1 *",
        "reboot" => return Err("@reboot is not a time; call the function at start-up".into()),
        "manual" => return Err("@manual never fires by itself, so it has no times".into()),
        "every_minute" | "minutely" => return Err("for every minute write '* * * * *'".into()),
        "every_second" | "secondly" => return Err("for every second write '* * * * * *'".into()),
        other => {
            return Err(match other.strip_prefix("every") {
                Some(span) if Span::parse(span).is_ok() => {
                    format!("for an interval use every={}", quoted(span.trim()))
                }
                _ => "the nicknames are @hourly, @daily, @weekly, @monthly and @yearly".into(),
            });
        }
    })
}

/// Splits into upper-case fields, keeping "MON, WED" and "9 - 17" whole.
fn words_of(text: &str) -> Vec<String> {
    const JOINERS: [char; 3] = [',', '-', '/'];
    let mut words: Vec<String> = Vec::with_capacity(6);
    for word in text.split_whitespace().map(str::to_ascii_uppercase) {
        let continues = |last: &String| {
            let open = last.len() > 1 && last.ends_with(JOINERS);
            word.starts_with(JOINERS) || (open && word.starts_with(char::is_alphanumeric))
        };
        match words.last_mut() {
            Some(last) if continues(last) => last.push_str(&word),
            _ => words.push(word),
        }
    }
    words
}

/// The first weekday that the field gives as a number.
fn weekday_number(field: &str) -> Option<usize> {
    let values = field.split(',').filter_map(|item| item.split(['#', '/']).next());
    values.flat_map(str::chars).find_map(|c| c.to_digit(8)).map(|number| number as usize)
}

/// Recognises what other schedulers accept, to say how it is written here.
fn refuse_other_dialects(text: &str, words: &[String]) -> Checked<()> {
    let first = words.first().map_or("", String::as_str);
    let jenkins = |word: &String| word == "H" || word.starts_with("H/") || word.starts_with("H(");
    let command = |word: &str| {
        let mut runs = word.split(|c: char| !c.is_ascii_alphabetic());
        word.starts_with(['/', '.', '~', '$'])
            || runs.any(|run| run.len() > 1 && Field::parse(Unit::Weekday, run).is_err())
    };
    Err(if text.contains(['–', '—', '−', '‑', '‐']) {
        "it has an en dash or another typographic dash where a hyphen belongs; type -".into()
    } else if first.starts_with("CRON_TZ=") || first.starts_with("TZ=") {
        let zone = text.split(['=', ' ', '\t', '\n']).nth(1).unwrap_or_default();
        format!("give the zone as an option: timezone={}", quoted(zone))
    } else if words.len() <= 3 && Span::parse(text).is_ok() {
        format!("it is a duration, not a cron expression; use every={}", quoted(text))
    } else if words.iter().any(jenkins) {
        "H is Jenkins' way to spread load; write a time and add the jitter option".into()
    } else if text.split_whitespace().count() > 5 && ends_in_command(text, words, command) {
        "it looks like a whole crontab line; give the five time fields without the command".into()
    } else if words.len() == 6 && (words[2] == "?" || words[4] == "?" || is_year(&words[5])) {
        "it ends in a year, as AWS writes it, but the first of six fields is seconds; \
         drop the last field"
            .into()
    } else {
        return Ok(());
    })
}

fn is_year(word: &str) -> bool {
    word.len() == 4 && word.parse::<u32>().is_ok_and(|year| year >= 1970)
}

fn ends_in_command(text: &str, words: &[String], command: impl Fn(&str) -> bool) -> bool {
    let is_path = |word: &str| word.starts_with('/') && word.contains(char::is_alphabetic);
    text.split_whitespace().skip(5).any(is_path) || words.iter().skip(5).any(|word| command(word))
}
