//! Builds the cases of the rules' tests. Times are minutes after midnight on one day.

use std::sync::Arc;

use fastrand::Rng;

use super::define::Occasion;
use super::fire::{FireContext, fire};
use super::settle::{Outcome, Report, settle};
use super::{Context, claim, define};
use crate::definition::{Declaration, Declarer, Flavor, Given, Value};
use crate::run::{ClaimId, RunState};
use crate::schedule::{Owner, Schedule};
use crate::time::{Span, Time};
use crate::timing::zone::Zone;

pub const WORKER: i64 = 1;
const MIDNIGHT: Time = Time::from_seconds(1_799_020_800);

pub fn minute(minute: i64) -> Time {
    MIDNIGHT + Span::MINUTE * minute
}

/// Reads options such as "every=1h overlap=queue start=@90", where `@90` is a minute.
pub fn declaration(options: &str) -> Declaration {
    let read = |pair: &str| {
        let (name, text) = pair.split_once('=').expect("an option has a value");
        let value = match (text.strip_prefix('@').map(str::parse), text.parse()) {
            (Some(Ok(at)), _) => Value::Instant(minute(at)),
            (_, Ok(number)) => Value::Number(number),
            _ if name == "after" => {
                Value::List(text.split(',').map(|it| Value::Text(it.into())).collect())
            }
            _ => Value::Text(text.into()),
        };
        (name.to_string(), value)
    };
    let flavor = if options.contains("handler") { Flavor::Added } else { Flavor::Schedule };
    let given = Given(options.split_whitespace().map(read).collect());
    Declarer::new(Zone::UTC, None, None).declare("x", &given, flavor).expect("it is valid")
}

/// A schedule that was stored at minute 0, and a worker that has run since then.
pub struct Case {
    pub schedule: Schedule,
    pub cx: Context,
}

impl Case {
    pub fn new(options: &str) -> Case {
        let mut cx = Context::new(MIDNIGHT, Rng::with_seed(1));
        Case { schedule: define::create(Owner::Schedule(1), &declaration(options), &mut cx), cx }
    }

    pub fn at(&mut self, now: i64) -> &mut Case {
        self.cx.now = minute(now);
        self
    }

    pub fn fire(&mut self) -> &mut Case {
        let context = FireContext { running_since: MIDNIGHT, has_timer: true };
        fire(&mut self.schedule, context, &mut self.cx);
        self
    }

    pub fn redefine(&mut self, options: &str) -> &mut Case {
        define::redefine(&mut self.schedule, &declaration(options), Occasion::New, &mut self.cx);
        self
    }

    /// As a worker that declared it at minute 0 does, when it outlives one that changed it.
    pub fn restore(&mut self, options: &str) -> &mut Case {
        let occasion = Occasion::Restored(MIDNIGHT);
        define::redefine(&mut self.schedule, &declaration(options), occasion, &mut self.cx);
        self
    }

    pub fn claim(&mut self) -> Option<ClaimId> {
        let now = self.cx.now;
        let position = claim::next(&self.schedule, |it| it.ready_at <= now)?;
        claim::claim(&mut self.schedule, position, WORKER, &Arc::default(), false, now);
        Some(self.schedule.runs[position].claim_id())
    }

    /// Returns whether the result was accepted.
    pub fn settle(&mut self, claim: ClaimId, outcome: Outcome) -> bool {
        let report = Report { outcome, started_at: self.cx.now, finished_at: self.cx.now };
        settle(&mut self.schedule, WORKER, claim, &report, &mut self.cx).is_some()
    }

    /// Starts the next run, and ends it so.
    pub fn attempt(&mut self, outcome: Outcome) -> &mut Case {
        let claim = self.claim().expect("a run is ready");
        self.settle(claim, outcome);
        self
    }

    /// Its runs, such as "missed@60x2 pending@180" for two missed ticks from minute 60 and a run.
    pub fn runs(&self) -> String {
        let runs = self.schedule.runs.iter().map(|run| {
            let count = if run.count > 1 { format!("x{}", run.count) } else { String::new() };
            format!("{}@{}{count}", <&str>::from(run.state), minutes(run.scheduled_at))
        });
        Vec::from_iter(runs).join(" ")
    }

    pub fn states(&self) -> Vec<RunState> {
        self.schedule.runs.iter().map(|run| run.state).collect()
    }

    pub fn next_fire(&self) -> Option<i64> {
        self.schedule.next().map(|plan| minutes(plan.due()))
    }
}

pub fn minutes(at: Time) -> i64 {
    (at - MIDNIGHT).0.div_euclid(Span::MINUTE.0)
}

pub fn failed() -> Outcome {
    Outcome::Failed("boom".into())
}
