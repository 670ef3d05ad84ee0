//! Instants and durations, both in whole microseconds, as Python's are.

use std::fmt;
use std::ops::{Add, Div, Mul, Sub};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::Checked;

/// An instant, counted from the Unix epoch.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Time(pub i64);

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Span(pub i64);

impl Time {
    /// The range that Python can show in every zone: from early in year 1 to late in 9999.
    pub const MIN: Time = Time::from_seconds(-62_135_424_000);
    pub const MAX: Time = Time::from_seconds(253_402_041_600);

    pub const fn from_seconds(seconds: i64) -> Time {
        Time(seconds * Span::SECOND.0)
    }

    /// Whole seconds, rounded down.
    pub const fn seconds(self) -> i64 {
        self.0.div_euclid(Span::SECOND.0)
    }

    pub fn parse(text: &str) -> Checked<Time> {
        let stamp: jiff::Timestamp = text.parse().map_err(|error| format!("{error}"))?;
        Time(stamp.as_microsecond()).in_range()
    }

    pub fn in_range(self) -> Checked<Time> {
        if (Time::MIN..=Time::MAX).contains(&self) {
            Ok(self)
        } else {
            Err("it is too near the edge of the calendar; leave it out to mean no bound".into())
        }
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match jiff::Timestamp::from_microsecond(self.0) {
            Ok(stamp) => stamp.fmt(f),
            Err(_) => f.write_str("the end of time"),
        }
    }
}

impl Span {
    pub const ZERO: Span = Span(0);
    pub const MICROSECOND: Span = Span(1);
    pub const MILLISECOND: Span = Span(1_000);
    pub const SECOND: Span = Span(1_000_000);
    pub const MINUTE: Span = Span(60 * Span::SECOND.0);
    pub const HOUR: Span = Span(60 * Span::MINUTE.0);
    pub const DAY: Span = Span(24 * Span::HOUR.0);
    pub const CENTURY: Span = Span(36_525 * Span::DAY.0);

    pub const NO_MONTHS: &str = "months vary in length; count in days, or for a schedule use \
                                 every='month' with step, or a cron expression such as '@monthly'";

    pub const fn millis(count: i64) -> Span {
        Span(count * Span::MILLISECOND.0)
    }

    pub fn from_seconds(seconds: f64) -> Checked<Span> {
        if seconds.is_finite() {
            Ok(Span((seconds * 1e6).round() as i64))
        } else {
            Err("a duration must be a finite number of seconds".into())
        }
    }

    /// Reads "250ms", "1h30m", "2 days", or a bare number of seconds.
    pub fn parse(text: &str) -> Checked<Span> {
        let text = text.trim();
        if let Ok(seconds) = text.parse() {
            return Span::from_seconds(seconds);
        }
        if text.starts_with(['P', 'p']) {
            return Span::parse_iso(text);
        }
        let units = Vec::from_iter(
            text.split(|c: char| !c.is_alphabetic()).filter(|unit| !unit.is_empty()),
        );
        if units.contains(&"M") && (units.len() == 1 || text.contains(char::is_lowercase)) {
            return Err("M could mean minutes or months; write m for minutes".into());
        }
        if units
            .iter()
            .any(|unit| ["mo", "mos", "month", "months"].contains(&&*unit.to_lowercase()))
        {
            return Err(Span::NO_MONTHS.into());
        }
        let (sign, length) = text.strip_prefix('-').map_or((1, text), |length| (-1, length));
        let length = humantime::parse_duration(&length.to_lowercase().replace(", ", " ")).map_err(
            |_| "it is not a duration; write one such as '250ms', '30s', '1h30m' or '2 days'",
        )?;
        Ok(Span(i64::try_from(length.as_micros()).unwrap_or(i64::MAX)) * sign)
    }

    fn parse_iso(text: &str) -> Checked<Span> {
        let span: jiff::Span =
            text.parse().map_err(|_| "it is no ISO 8601 duration, such as 'PT15M'")?;
        let length = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours());
        let micros = length.map_err(|_| Span::NO_MONTHS)?.as_micros();
        Ok(Span(i64::try_from(micros).unwrap_or(i64::MAX)))
    }

    pub fn as_seconds(self) -> f64 {
        self.0 as f64 / 1e6
    }

    /// A negative span becomes zero.
    pub fn to_std(self) -> Duration {
        Duration::from_micros(self.0.max(0) as u64)
    }

    pub fn abs(self) -> Span {
        Span(self.0.saturating_abs())
    }

    /// Drops the digits that nobody reads in a message.
    pub fn rough(self) -> Span {
        let unit = if self.abs() >= Span::SECOND * 10 { Span::SECOND } else { Span::MILLISECOND };
        unit * (self.0 / unit.0)
    }

    /// Its two largest units, such as "3h 20m", for a table or a page.
    pub fn brief(self) -> String {
        if self < Span::MILLISECOND {
            return "<1ms".into();
        } else if self < Span::SECOND {
            return format!("{}ms", self.0 / Span::MILLISECOND.0);
        } else if self < Span::SECOND * 10 {
            return format!("{}s", (self.as_seconds() * 10.0).round() / 10.0);
        }
        let parts = self.parts().take(4).skip_while(|(count, _)| *count == 0).take(2);
        let shown = parts.filter(|(count, _)| *count > 0);
        Vec::from_iter(shown.map(|(count, unit)| format!("{count}{unit}"))).join(" ")
    }

    /// How many it has of each unit, from days down.
    fn parts(self) -> impl Iterator<Item = (i64, &'static str)> {
        const UNITS: [(Span, &str); 6] = [
            (Span::DAY, "d"),
            (Span::HOUR, "h"),
            (Span::MINUTE, "m"),
            (Span::SECOND, "s"),
            (Span::MILLISECOND, "ms"),
            (Span::MICROSECOND, "us"),
        ];
        let mut rest = self.abs().0;
        UNITS.into_iter().map(move |(unit, label)| {
            let count = rest / unit.0;
            rest %= unit.0;
            (count, label)
        })
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            0 => return f.write_str("0s"),
            ..0 => f.write_str("-")?,
            _ => {}
        }
        let mut parts = self.parts().filter(|(count, _)| *count > 0);
        parts.try_for_each(|(count, unit)| write!(f, "{count}{unit}"))
    }
}

// Arithmetic saturates, so that no stored or typed value can overflow it.
macro_rules! operator {
    ($trait:ident, $method:ident, $how:ident, $left:ident, $right:ident => $output:ident) => {
        impl $trait<$right> for $left {
            type Output = $output;
            fn $method(self, other: $right) -> $output {
                $output(self.0.$how(other.0))
            }
        }
    };
}

operator!(Add, add, saturating_add, Time, Span => Time);
operator!(Sub, sub, saturating_sub, Time, Span => Time);
operator!(Sub, sub, saturating_sub, Time, Time => Span);
operator!(Add, add, saturating_add, Span, Span => Span);
operator!(Sub, sub, saturating_sub, Span, Span => Span);

impl Mul<i64> for Span {
    type Output = Span;
    fn mul(self, factor: i64) -> Span {
        Span(self.0.saturating_mul(factor))
    }
}

impl Div<i64> for Span {
    type Output = Span;
    fn div(self, divisor: i64) -> Span {
        Span(self.0 / divisor)
    }
}
