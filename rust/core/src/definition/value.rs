//! An option's value as the user gave it, and its reading as each type.

use std::fmt;

use crate::error::Checked;
use crate::text::{nearest, quoted};
use crate::time::{Span, Time};
use crate::timing::zone::Zone;

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    /// `None`, which is the same as leaving the option out.
    Nothing,
    Text(String),
    Number(f64),
    Duration(Span),
    Instant(Time),
    /// A date and time with no zone, as it prints.
    Naive(String),
    Map(Vec<(String, Value)>),
    /// `args` in JSON, or why they are not JSON.
    Json(Checked<String>),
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
            Value::Instant(at) => at.in_range(),
            Value::Naive(_) => Err("this datetime is naive, so its instant is unknown; make it \
                                    aware, such as with tzinfo=ZoneInfo('Europe/Berlin')"
                .into()),
            _ => Err("it must be an aware datetime".into()),
        }
    }

    pub fn zone(&self) -> Checked<Zone> {
        Zone::named(self.text().map_err(|_| "use an IANA name or a ZoneInfo")?)
    }

    pub fn whole(&self, low: u32, high: u32) -> Checked<u32> {
        match self {
            Value::Number(n) if n.fract() == 0.0 && (low.into()..=high.into()).contains(n) => {
                Ok(*n as u32)
            }
            _ => Err(format!("it must be a whole number from {low} to {high}")),
        }
    }

    /// One of some words, in any letter case and with or without separators.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Checked<T> {
        let letters = |text: &str| text.to_lowercase().replace(['_', '-', ' '], "");
        let typed = self.text().unwrap_or_default();
        let found = (choices.iter().find(|(word, _)| *word == typed))
            .or_else(|| choices.iter().find(|(word, _)| letters(word) == letters(typed)));
        found.map(|(_, value)| *value).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| quoted(word)).collect();
            format!("use one of {}", words.join(", "))
        })
    }

    /// The complaint `cause`, with the name and value that it is about.
    pub fn refused(&self, name: &str, cause: &str) -> String {
        format!("{name}={self} cannot be used: {cause}")
    }
}

/// The complaint about a name that is not among `known`.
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
            Value::Duration(span) => span.fmt(f),
            Value::Instant(at) => at.fmt(f),
            Value::Naive(shown) | Value::Other(shown) => f.write_str(shown),
            Value::Json(_) => f.write_str("…"),
            Value::Map(entries) => {
                let show = |(key, value): &(String, Value)| format!("{}: {value}", quoted(key));
                write!(f, "{{{}}}", entries.iter().take(8).map(show).collect::<Vec<_>>().join(", "))
            }
        }
    }
}
