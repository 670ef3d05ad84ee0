//! Options as the user gave them, and how each type is read from them.

use std::fmt;
use std::sync::Arc;

use strum::VariantArray;

use crate::error::Checked;
use crate::text::{nearest, quoted};
use crate::time::{Span, Time};
use crate::timing::calendar::Calendar;
use crate::timing::zone::Zone;

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    /// `None`, which is the same as leaving the option out.
    Nothing,
    Text(String),
    Number(f64),
    Flag(bool),
    Duration(Span),
    Instant(Time),
    /// An instant that was given in a zone with a name.
    Zoned(Time, Zone),
    List(Vec<Value>),
    Calendar(Arc<Calendar>),
    /// Something that no option can use: as it prints, and why not.
    Unfit(String, String),
    /// A date and time with no zone, as it prints.
    Naive(String),
    Map(Vec<(String, Value)>),
    /// `args` in JSON, or what they must be instead.
    Json(Checked<String>),
    /// Text that no message may show, or `None` if it is not text.
    Secret(Option<String>),
    /// Anything else, as it prints.
    Other(String),
}

impl Value {
    pub fn text(&self) -> Checked<&str> {
        match self {
            Value::Text(text) => Ok(text),
            _ => Err("it must be a string".into()),
        }
    }

    /// A duration of either sign.
    pub fn signed_span(&self) -> Checked<Span> {
        match self {
            Value::Text(text) => Span::parse(text),
            Value::Number(seconds) => Span::from_seconds(*seconds),
            Value::Duration(span) => Ok(*span),
            _ => Err("use a timedelta, a number of seconds, or text such as '30s'".into()),
        }
    }

    pub fn span(&self) -> Checked<Span> {
        match self.signed_span()? {
            span if span < Span::ZERO => Err("a duration cannot be negative".into()),
            span if span > Span::CENTURY => Err("a duration is 100 years at most".into()),
            span => Ok(span),
        }
    }

    pub fn positive_span(&self) -> Checked<Span> {
        let span = self.span()?;
        (span >= Span::MILLISECOND).then_some(span).ok_or("it must be 1 ms or more".into())
    }

    pub fn instant(&self) -> Checked<Time> {
        match self {
            Value::Instant(at) | Value::Zoned(at, _) => at.in_range(),
            Value::Naive(_) => Err("this datetime is naive, so its instant is unknown; make it \
                                    aware, such as with tzinfo=ZoneInfo('Europe/Berlin')"
                .into()),
            Value::Text(text) => Time::parse(text.trim()).map_err(|_| {
                "write it in ISO 8601 with an offset, such as '2027-06-01T09:00Z', or give an \
                 aware datetime"
                    .into()
            }),
            _ => Err("it must be an aware datetime".into()),
        }
    }

    pub fn zone(&self) -> Checked<Zone> {
        match self.text().map_err(|_| "use an IANA name or a ZoneInfo")? {
            name if name.trim().eq_ignore_ascii_case("local") => Zone::local(),
            name => refuse_abbreviation(name).and_then(|()| Zone::named(name)),
        }
    }

    pub fn whole(&self, low: u32, high: u32) -> Checked<u32> {
        match self {
            Value::Number(n) if n.fract() == 0.0 && (low.into()..=high.into()).contains(n) => {
                Ok(*n as u32)
            }
            _ => Err(format!("it must be a whole number from {low} to {high}")),
        }
    }

    pub fn flag(&self) -> Checked<bool> {
        match self {
            Value::Flag(flag) => Ok(*flag),
            _ => Err("it must be True or False".into()),
        }
    }

    pub fn secret_url(&self) -> Checked<Arc<str>> {
        let url = if let Value::Secret(Some(url)) = self { url.trim() } else { "" };
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let is_web = ["http", "https"].iter().any(|it| it.eq_ignore_ascii_case(scheme));
        let is_whole = !rest.starts_with('/') && !rest.contains(|c: char| c <= ' ');
        match is_web && is_whole && !rest.is_empty() {
            true => Ok(url.into()),
            false => Err("it must be an http:// or https:// URL".into()),
        }
    }

    pub fn name(&self) -> Checked<Arc<str>> {
        let text = self.text()?;
        check_name(text).map(|()| text.into())
    }

    /// A variant by its name, in any letter case and with or without separators.
    pub fn choice<T: Copy + VariantArray + Into<&'static str>>(&self) -> Checked<T> {
        let letters = |text: &str| text.to_lowercase().replace(['_', '-', ' '], "");
        let (typed, choices) = (self.text().unwrap_or_default(), || T::VARIANTS.iter().copied());
        let found = (choices().find(|choice| (*choice).into() == typed))
            .or_else(|| choices().find(|choice| letters((*choice).into()) == letters(typed)));
        found.ok_or_else(|| {
            let words = Vec::from_iter(choices().map(|choice| quoted(choice.into())));
            format!("use one of {}", words.join(", "))
        })
    }

    /// The message that refuses this value for the option `name`.
    pub fn refused(&self, name: &str, cause: &str) -> String {
        let cause = if let Value::Unfit(_, own) = self { own } else { cause };
        format!("{name}={self} cannot be used: {cause}")
    }
}

/// People who write EST mean New York, but the zone of that name never changes its clocks.
fn refuse_abbreviation(name: &str) -> Checked<()> {
    let name = name.trim().to_uppercase();
    let (place, offset) = match name.as_str() {
        "EST" => ("America/New_York", "UTC-5"),
        "EDT" => ("America/New_York", "UTC-4"),
        "CST" => ("America/Chicago", "UTC-6"),
        "CDT" => ("America/Chicago", "UTC-5"),
        "MST" => ("America/Denver", "UTC-7"),
        "MDT" => ("America/Denver", "UTC-6"),
        "PST" => ("America/Los_Angeles", "UTC-8"),
        "PDT" => ("America/Los_Angeles", "UTC-7"),
        "BST" => ("Europe/London", "UTC+1"),
        "CEST" => ("Europe/Berlin", "UTC+2"),
        _ => return Ok(()),
    };
    let posix = offset[3..].parse::<i32>().map_or(0, |hours| -hours);
    Err(format!(
        "{name} holds for only part of the year; use '{place}' to follow its clocks, or '{offset}' \
         (which is 'Etc/GMT{posix:+}') for a fixed offset"
    ))
}

/// Options by name, as they were given.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Given(pub Vec<(String, Value)>);

impl Given {
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0
            .iter()
            .find(|(given, value)| given == key && *value != Value::Nothing)
            .map(|(_, value)| value)
    }

    pub fn read<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Value) -> Checked<T>,
    ) -> Checked<Option<T>> {
        let value = self.get(key);
        value.map(|value| read(value).map_err(|cause| value.refused(key, &cause))).transpose()
    }

    /// Reads a setting that cannot be left out.
    pub fn require<T>(&self, key: &str, read: impl FnOnce(&Value) -> Checked<T>) -> Checked<T> {
        let value = self.get(key).unwrap_or(&Value::Nothing);
        read(value).map_err(|cause| value.refused(key, &cause))
    }

    /// Refuses a name that is not `known`, or that was given twice.
    pub fn check_names<'a>(&self, known: impl Iterator<Item = &'a str> + Clone) -> Checked<()> {
        for (position, (key, value)) in self.0.iter().enumerate() {
            if !known.clone().any(|name| name == key) {
                return Err(unknown("option", key, &Vec::from_iter(known)));
            }
            let repeats =
                |(earlier, other): &(String, Value)| earlier == key && *other != Value::Nothing;
            if *value != Value::Nothing && self.0[..position].iter().any(repeats) {
                return Err(format!("{key} is given twice; keep one"));
            }
        }
        Ok(())
    }

    /// Refuses `key` if it was given although `applies` is false.
    pub fn only_if(&self, key: &str, applies: bool, cause: &str) -> Checked<()> {
        self.read(key, |_| if applies { Ok(()) } else { Err(cause.into()) }).map(drop)
    }
}

pub fn check_name(name: &str) -> Checked<()> {
    const LONGEST_NAME: usize = 200;
    if name.trim().is_empty() {
        Err("a name cannot be empty".into())
    } else if name.chars().nth(LONGEST_NAME).is_some() {
        Err(format!("a name is {LONGEST_NAME} characters at most"))
    } else if name.chars().any(char::is_control) {
        Err("a name cannot hold control characters".into())
    } else {
        Ok(())
    }
}

/// The message for a name that is not among `known`.
pub fn unknown(what: &str, typed: &str, known: &[&str]) -> String {
    match nearest(typed, known.iter().copied()) {
        Some(word) => format!("unknown {what} {}; did you mean '{word}'?", quoted(typed)),
        None => format!("unknown {what} {}; use {}", quoted(typed), known.join(", ")),
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Nothing => f.write_str("None"),
            Value::Text(text) => f.write_str(&quoted(text)),
            Value::Number(number) if number.abs() >= 1e21 => write!(f, "{number:e}"),
            Value::Number(number) => number.fmt(f),
            Value::Flag(flag) => f.write_str(if *flag { "True" } else { "False" }),
            Value::Duration(span) => span.fmt(f),
            Value::Instant(at) | Value::Zoned(at, _) => at.fmt(f),
            Value::Calendar(_) => f.write_str("Calendar(…)"),
            Value::List(items) => {
                write!(
                    f,
                    "[{}]",
                    Vec::from_iter(items.iter().take(8).map(Value::to_string)).join(", ")
                )
            }
            Value::Naive(shown) | Value::Other(shown) | Value::Unfit(shown, _) => {
                f.write_str(shown)
            }
            Value::Json(_) | Value::Secret(_) => f.write_str("…"),
            Value::Map(entries) => {
                let show = |(key, value): &(String, Value)| format!("{}: {value}", quoted(key));
                write!(f, "{{{}}}", entries.iter().take(8).map(show).collect::<Vec<_>>().join(", "))
            }
        }
    }
}
