//! The scheduling rules. Each is a function of a schedule and `now`; none reads a clock or a store.

pub mod abort;
pub mod capacity;
pub mod claim;
pub mod fire;
pub mod lease;
pub mod manage;
pub mod overlap;
pub mod plan;
pub mod prune;
pub mod settle;

use std::fmt::Display;
use std::sync::Arc;

use fastrand::Rng;

use crate::counters::Counters;
use crate::run::{Cause, Run, RunId, RunState};
use crate::schedule::{LiveRun, Schedule};
use crate::text::quoted;
use crate::time::Time;

const CANCELLED_ON_REQUEST: &str = "cancelled on request";

/// Numbered as in Python's `logging`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Info = 20,
    Warning = 30,
    Error = 40,
    Critical = 50,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Log {
    pub level: Level,
    pub message: String,
}

/// What a batch of decisions draws on, and what it produces besides the changed schedules.
pub struct Context {
    pub now: Time,
    pub rng: Rng,
    /// Rows for history, in order. A skipped row may come again with a higher count.
    pub finished: Vec<Run>,
    pub logs: Vec<Log>,
    pub counters: Counters,
}

impl Context {
    pub fn new(now: Time, rng: Rng) -> Context {
        Context { now, rng, finished: Vec::new(), logs: Vec::new(), counters: Counters::default() }
    }

    fn log(&mut self, level: Level, schedule: &Schedule, message: impl Display) {
        self.logs.push(Log {
            level,
            message: format!("schedule {}: {message}", quoted(schedule.name())),
        });
    }

    /// Moves a run, already taken off its schedule, to history.
    fn finish(
        &mut self,
        schedule: &Schedule,
        run: &LiveRun,
        state: RunState,
        at: Time,
        error: Option<Arc<str>>,
    ) {
        self.counters.count(state, 1, at);
        self.finished.push(Run { state, finished_at: Some(at), error, ..run.to_run(schedule.id) });
    }

    /// Writes the row for `count` ticks that did not run, from `first` on.
    fn absence(&mut self, id: RunId, state: RunState, first: Time, count: u64, why: &str) {
        self.finished.push(Run {
            id,
            state,
            cause: Cause::Timer,
            scheduled_at: first,
            fired_at: self.now,
            started_at: None,
            finished_at: Some(self.now),
            attempt: 0,
            count,
            error: Some(why.into()),
        });
    }

    /// Records ticks that will never run in a row of their own.
    fn pass_over(
        &mut self,
        schedule: &mut Schedule,
        state: RunState,
        first: Time,
        count: u64,
        why: &str,
    ) {
        let id = RunId { schedule: schedule.id, seq: schedule.next_seq() };
        (schedule.state.skips, schedule.state.last_fired) = (None, Some(self.now));
        self.counters.count(state, count, self.now);
        self.absence(id, state, first, count, why);
    }
}
