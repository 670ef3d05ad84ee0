//! A rule as text, which is how it is stored.

use std::fmt;
use std::sync::Arc;

use strum::VariantArray;

use super::calendar::{Adjusted, BusinessDay, Calendar, CalendarId, WhenClosed};
use super::civil::Civil;
use super::cron::Cron;
use super::rrule::{Recurrence, Text};
use super::zone::Zone;
use super::{Rule, checked_interval};
use crate::error::Checked;
use crate::time::{Span, Time};

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Rule::Civil(civil) => f.write_str(civil.canonical()),
            Rule::Every(interval) => write!(f, "every {interval}"),
            Rule::AfterFinish(interval) => write!(f, "every {interval} from finish"),
            Rule::Once(at) => write!(f, "once {at}"),
            Rule::Manual => f.write_str("@manual"),
            Rule::Startup => f.write_str("@reboot"),
            Rule::After(names) => write!(f, "after {}", serde_json::json!(names)),
        }
    }
}

impl Rule {
    /// Reads what `Display` wrote, for a rule that has no calendar.
    pub fn parse(text: &str) -> Checked<Rule> {
        Rule::parse_with(text, &mut |_| None)
    }

    pub fn parse_with(
        text: &str,
        calendar: &mut dyn FnMut(CalendarId) -> Option<Arc<Calendar>>,
    ) -> Checked<Rule> {
        Ok(match text.split_once(' ').unwrap_or((text, "")) {
            ("@manual", "") => Rule::Manual,
            ("@reboot", "") => Rule::Startup,
            ("once", at) => Rule::Once(Time::parse(at)?),
            ("after", names) => {
                Rule::After(serde_json::from_str(names).map_err(|error| error.to_string())?)
            }
            ("every", interval) => match interval.strip_suffix(" from finish") {
                Some(interval) => Rule::AfterFinish(checked_interval(Span::parse(interval)?)?),
                None => Rule::Every(checked_interval(Span::parse(interval)?)?),
            },
            _ => Rule::Civil(match CalendarId::split(text) {
                Some((base, id, way)) => {
                    on_calendar(base, calendar(id).ok_or("its calendar is not there")?, way.trim())?
                }
                None => plain(text)?,
            }),
        })
    }
}

fn plain(text: &str) -> Checked<Arc<dyn Civil>> {
    Ok(match text.strip_prefix(Recurrence::PREFIX) {
        Some(text) => Arc::new(Text::parse(text)?.into_recurrence(Zone::UTC, None)?),
        None => Arc::new(Cron::from_canonical(text)?),
    })
}

fn on_calendar(base: &str, calendar: Arc<Calendar>, way: &str) -> Checked<Arc<dyn Civil>> {
    const UNKNOWN: &str = "its use of a calendar is not understood";
    if let (Some(text), "") = (base.strip_prefix(BusinessDay::PREFIX), way) {
        return Ok(Arc::new(BusinessDay::parse(text, calendar).ok_or(UNKNOWN)?));
    }
    let when_closed = WhenClosed::VARIANTS.iter().find(|it| <&str>::from(**it) == way);
    Ok(Arc::new(Adjusted::new(plain(base)?, calendar, *when_closed.ok_or(UNKNOWN)?)))
}
