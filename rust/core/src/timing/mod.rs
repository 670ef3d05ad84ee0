//! "When next?", as pure functions.

pub mod cron;
pub mod jitter;
mod local;
pub mod tzdb;
pub mod zone;

use std::fmt;
use std::sync::Arc;

use self::cron::Cron;
use self::zone::Zone;
use crate::error::Checked;
use crate::time::{Span, Time};

#[derive(Debug, Clone)]
pub enum Rule {
    Cron(Arc<Cron>),
    /// One interval after the previous tick.
    Every(Span),
    /// One interval after the previous tick was settled.
    AfterFinish(Span),
    Once(Time),
    /// It never fires by itself.
    Manual,
    /// Each process that declares it runs it as it starts.
    Startup,
}

/// A rule, and the zone that it is read and shown in.
#[derive(Debug, Clone)]
pub struct Timing {
    pub rule: Rule,
    pub zone: Zone,
}

impl Timing {
    /// The tick that follows `tick`, where the rule alone can tell.
    pub fn after(&self, tick: Time) -> Option<Time> {
        match &self.rule {
            Rule::Cron(cron) => cron.next(tick, self.zone),
            Rule::Every(interval) => Some(tick + *interval).filter(|next| *next <= Time::MAX),
            Rule::AfterFinish(_) | Rule::Once(_) | Rule::Manual | Rule::Startup => None,
        }
    }

    /// How many ticks follow `tick` up to and including `until`.
    pub fn count_after(&self, tick: Time, until: Time) -> u64 {
        match &self.rule {
            _ if until <= tick => 0,
            Rule::Cron(cron) => cron.count(tick, until, self.zone),
            Rule::Every(interval) => ((until - tick).0 / interval.0) as u64,
            Rule::AfterFinish(_) | Rule::Once(_) | Rule::Manual | Rule::Startup => 0,
        }
    }

    /// The last `wanted` ticks from `first` (itself a tick) to `until`, oldest first.
    pub fn newest(&self, first: Time, until: Time, wanted: usize) -> Vec<Time> {
        let from = match &self.rule {
            Rule::Every(interval) => {
                let passed_over = self.count_after(first, until).saturating_sub(wanted as u64);
                first + *interval * passed_over as i64
            }
            Rule::Cron(cron) => {
                let look_backs = std::iter::successors(Some(Span::SECOND), |span| Some(*span * 4));
                (look_backs.map(|span| until - span).take_while(|from| *from > first))
                    .find(|from| cron.count(*from, until, self.zone) >= wanted as u64)
                    .and_then(|from| self.after(from))
                    .unwrap_or(first)
            }
            Rule::AfterFinish(_) | Rule::Once(_) | Rule::Manual | Rule::Startup => first,
        };
        let mut ticks: Vec<Time> = self.ticks_from(from).take_while(|at| *at <= until).collect();
        ticks.drain(..ticks.len().saturating_sub(wanted));
        ticks
    }

    /// `tick` and those that follow it.
    pub fn ticks_from(&self, tick: Time) -> impl Iterator<Item = Time> {
        std::iter::successors(Some(tick), |tick| self.after(*tick))
    }

    /// The shorter gap from a tick to its neighbours.
    pub fn period(&self, tick: Time) -> Option<Span> {
        match &self.rule {
            Rule::Every(interval) | Rule::AfterFinish(interval) => Some(*interval),
            Rule::Once(_) | Rule::Manual | Rule::Startup => None,
            Rule::Cron(cron) => {
                let ahead = self.after(tick)? - tick;
                let first = cron.next(tick - ahead, self.zone).filter(|first| *first < tick);
                let previous = first.and_then(|at| self.newest(at, tick - Span::SECOND, 1).pop());
                Some(previous.map_or(ahead, |previous| tick - previous))
            }
        }
    }

    /// Whether both give the same ticks. The zone of an interval is only for display.
    pub fn same_as(&self, other: &Timing) -> bool {
        match (&self.rule, &other.rule) {
            (Rule::Cron(a), Rule::Cron(b)) => {
                a.canonical() == b.canonical() && self.zone == other.zone
            }
            (Rule::Every(a), Rule::Every(b)) | (Rule::AfterFinish(a), Rule::AfterFinish(b)) => {
                a == b
            }
            (Rule::Once(a), Rule::Once(b)) => a == b,
            (Rule::Manual, Rule::Manual) | (Rule::Startup, Rule::Startup) => true,
            _ => false,
        }
    }

    /// The canonical spec, which is equal exactly when `same_as` holds.
    pub fn spec(&self) -> String {
        match &self.rule {
            Rule::Cron(_) => format!("{} {}", self.rule, self.zone.name()),
            rule => rule.to_string(),
        }
    }

    pub fn describe(&self) -> String {
        match &self.rule {
            Rule::Cron(cron) => cron.describe(),
            Rule::Every(interval) => format!("Every {interval}"),
            Rule::AfterFinish(interval) => format!("{interval} after each run ends"),
            Rule::Startup => "At each start".into(),
            Rule::Manual => "Only when asked".into(),
            Rule::Once(at) => {
                let civil = Time::from_seconds(self.zone.civil(at.seconds())).to_string();
                format!("Once, on {}", civil.replace('T', " at ").trim_end_matches('Z'))
            }
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Rule::Cron(cron) => f.write_str(cron.canonical()),
            Rule::Every(interval) => write!(f, "every {interval}"),
            Rule::AfterFinish(interval) => write!(f, "every {interval} from finish"),
            Rule::Once(at) => write!(f, "once {at}"),
            Rule::Manual => f.write_str("@manual"),
            Rule::Startup => f.write_str("@reboot"),
        }
    }
}

impl Rule {
    /// Reads what `Display` wrote.
    pub fn parse(text: &str) -> Checked<Rule> {
        match text {
            "@manual" => return Ok(Rule::Manual),
            "@reboot" => return Ok(Rule::Startup),
            _ => {}
        }
        if let Some(at) = text.strip_prefix("once ") {
            return Time::parse(at).map(Rule::Once);
        }
        let Some(interval) = text.strip_prefix("every ") else {
            return Ok(Rule::Cron(Arc::new(Cron::from_canonical(text)?)));
        };
        Ok(match interval.strip_suffix(" from finish") {
            Some(interval) => Rule::AfterFinish(checked_interval(Span::parse(interval)?)?),
            None => Rule::Every(checked_interval(Span::parse(interval)?)?),
        })
    }
}

pub fn checked_interval(interval: Span) -> Checked<Span> {
    if (Span::MILLISECOND..=Span::CENTURY).contains(&interval) {
        Ok(interval)
    } else {
        Err("an interval must be positive, from 1 ms to 100 years".into())
    }
}
