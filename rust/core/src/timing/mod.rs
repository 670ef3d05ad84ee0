//! "When next?", as pure functions.

pub mod calendar;
pub mod civil;
pub mod cron;
pub mod jitter;
mod local;
pub mod rrule;
mod stored;
pub mod tzdb;
pub mod zone;

use std::sync::Arc;

use self::calendar::Calendar;
use self::civil::Civil;
use self::zone::Zone;
use crate::error::Checked;
use crate::time::{Span, Time};

#[derive(Debug, Clone)]
pub enum Rule {
    /// Times on the wall clock: cron, a recurrence, or business days.
    Civil(Arc<dyn Civil>),
    /// One interval after the previous tick.
    Every(Span),
    /// One interval after the previous tick was settled.
    AfterFinish(Span),
    Once(Time),
    /// It never fires by itself.
    Manual,
    /// Each process that declares it runs it as it starts.
    Startup,
    /// When all of these schedules have succeeded for one tick. The names are in order.
    After(Arc<[Arc<str>]>),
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
            Rule::Civil(civil) => civil.next(tick, self.zone),
            Rule::Every(interval) => Some(tick + *interval).filter(|next| *next <= Time::MAX),
            _ => None,
        }
    }

    /// How many ticks follow `tick` up to and including `until`.
    pub fn count_after(&self, tick: Time, until: Time) -> u64 {
        match &self.rule {
            _ if until <= tick => 0,
            Rule::Civil(civil) => civil.count(tick, until, self.zone),
            Rule::Every(interval) => ((until - tick).0 / interval.0) as u64,
            _ => 0,
        }
    }

    /// The last `wanted` ticks from `first` (itself a tick) to `until`, oldest first.
    pub fn newest(&self, first: Time, until: Time, wanted: usize) -> Vec<Time> {
        let from = match &self.rule {
            Rule::Every(interval) => {
                let passed_over = self.count_after(first, until).saturating_sub(wanted as u64);
                first + *interval * passed_over as i64
            }
            Rule::Civil(civil) => {
                let look_backs = std::iter::successors(Some(Span::SECOND), |span| Some(*span * 4));
                (look_backs.map(|span| until - span).take_while(|from| *from > first))
                    .find(|from| civil.count(*from, until, self.zone) >= wanted as u64)
                    .and_then(|from| self.after(from))
                    .unwrap_or(first)
            }
            _ => first,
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
            Rule::Once(_) | Rule::Manual | Rule::Startup | Rule::After(_) => None,
            Rule::Civil(civil) => {
                let ahead = self.after(tick)? - tick;
                let first = civil.next(tick - ahead, self.zone).filter(|first| *first < tick);
                let previous = first.and_then(|at| self.newest(at, tick - Span::SECOND, 1).pop());
                Some(previous.map_or(ahead, |previous| tick - previous))
            }
        }
    }

    /// Whether both give the same ticks. The zone of an interval is only for display.
    pub fn same_as(&self, other: &Timing) -> bool {
        match (&self.rule, &other.rule) {
            (Rule::Civil(a), Rule::Civil(b)) => {
                a.canonical() == b.canonical() && self.zone == other.zone
            }
            (Rule::Every(a), Rule::Every(b)) | (Rule::AfterFinish(a), Rule::AfterFinish(b)) => {
                a == b
            }
            (Rule::Once(a), Rule::Once(b)) => a == b,
            (Rule::After(a), Rule::After(b)) => a == b,
            (Rule::Manual, Rule::Manual) | (Rule::Startup, Rule::Startup) => true,
            _ => false,
        }
    }

    /// The canonical spec, which is equal exactly when `same_as` holds.
    pub fn spec(&self) -> String {
        match &self.rule {
            Rule::Civil(_) => format!("{} {}", self.rule, self.zone.name()),
            rule => rule.to_string(),
        }
    }

    pub fn describe(&self) -> String {
        match &self.rule {
            Rule::Civil(civil) => civil.describe(),
            Rule::Every(interval) => format!("Every {interval}"),
            Rule::AfterFinish(interval) => format!("{interval} after each run ends"),
            Rule::After(names) => {
                format!("After {}", cron::describe::joined(names.iter().map(ToString::to_string)))
            }
            Rule::Startup => "At each start".into(),
            Rule::Manual => "Only when asked".into(),
            Rule::Once(at) => {
                let civil = Time::from_seconds(self.zone.civil(at.seconds())).to_string();
                format!("Once, on {}", civil.replace('T', " at ").trim_end_matches('Z'))
            }
        }
    }
}

impl Rule {
    pub fn calendar(&self) -> Option<&Arc<Calendar>> {
        if let Rule::Civil(civil) = self { civil.calendar() } else { None }
    }

    /// The schedules that it runs after.
    pub fn upstream(&self) -> &[Arc<str>] {
        if let Rule::After(names) = self { names } else { &[] }
    }
}

pub fn checked_interval(interval: Span) -> Checked<Span> {
    if (Span::MILLISECOND..=Span::CENTURY).contains(&interval) {
        Ok(interval)
    } else {
        Err("an interval must be positive, from 1 ms to 100 years".into())
    }
}
