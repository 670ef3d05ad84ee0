//! The scheduling rules. Each is a function of state and `now`; none reads a clock or a store.

pub mod abort;
pub mod alerts;
pub mod capacity;
pub mod chain;
pub mod claim;
pub mod deadline;
pub mod define;
pub mod delivery;
pub mod fire;
#[cfg(test)]
mod fixture;
pub mod lease;
pub mod manage;
pub mod members;
pub mod overlap;
pub mod pause;
pub mod plan;
pub mod preview;
pub mod prune;
pub mod retention;
pub mod retime;
pub mod settle;
pub mod storage;
pub mod trouble;
pub mod upstream;

use std::fmt::Display;
use std::sync::Arc;

use fastrand::Rng;

use crate::counters::Counters;
use crate::event::{Channel, Event, Ping};
use crate::run::{AttemptRecord, Cause, Run, RunId, RunState};
use crate::schedule::{Owner, Schedule};
use crate::text::quoted;
use crate::time::Time;

const CANCELLED_ON_REQUEST: &str = "cancelled on request";
const CUT_OFF: &str = "its process stopped, and recoveries=0 rules out running it again";

/// New runs are numbered from here until they are saved, so they sort after every stored run.
pub const FIRST_PROVISIONAL_ID: RunId = 1 << 62;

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
    /// False in a process that runs ticks only when it is asked to.
    pub has_timer: bool,
    pub rng: Rng,
    /// How many provisional ids have been given out.
    pub new_runs: usize,
    /// Attempts that have ended, and that their runs do not describe.
    pub attempts: Vec<AttemptRecord>,
    /// For listeners.
    pub events: Vec<Event>,
    /// For messages.
    pub notices: Vec<Event>,
    pub pings: Vec<Ping>,
    /// For the schedules that follow others. `None` where the store is known to have none.
    pub endings: Option<Vec<chain::Ending>>,
    pub logs: Vec<Log>,
    pub counters: Counters,
}

/// How messages name a schedule or a one-off.
pub fn subject(owner: Owner, name: &str) -> String {
    if let Some(channel) = Channel::of_handler(name) {
        return format!("a delivery of {}", quoted(channel.name()));
    }
    let kind = if matches!(owner, Owner::OneOff(_)) { "handler" } else { "schedule" };
    format!("{kind} {}", quoted(name))
}

impl Context {
    pub fn new(now: Time, rng: Rng) -> Context {
        let (attempts, events, notices, pings, logs, counters) = Default::default();
        Context {
            now,
            has_timer: true,
            rng,
            new_runs: 0,
            attempts,
            events,
            notices,
            pings,
            endings: Some(Vec::new()),
            logs,
            counters,
        }
    }

    fn log(&mut self, level: Level, schedule: &Schedule, message: impl Display) {
        let message = format!("{}: {message}", subject(schedule.id, &schedule.name));
        self.logs.push(Log { level, message });
    }

    /// Gives the schedule a pending run, with its present args.
    fn add_run<'s>(&mut self, schedule: &'s mut Schedule, cause: Cause, tick: Time) -> &'s mut Run {
        let id = FIRST_PROVISIONAL_ID + self.new_runs as i64;
        self.new_runs += 1;
        let key_seed = if matches!(cause, Cause::Timer | Cause::Catchup) {
            schedule.state.key_seed
        } else {
            self.rng.u64(..)
        };
        // A skipped row stands for consecutive ticks, and this run comes between.
        schedule.state.skips = None;
        if schedule.runs.is_empty() {
            schedule.runs.reserve_exact(1);
        }
        let args = schedule.args.clone();
        schedule.runs.push(Run { args, key_seed, ..Run::new(id, cause, tick, self.now) });
        schedule.runs.last_mut().expect("it was just added")
    }

    fn finish(
        &mut self,
        schedule: &mut Schedule,
        position: usize,
        state: RunState,
        at: Time,
        error: Option<Arc<str>>,
    ) {
        let run = &mut schedule.runs[position];
        (run.state, run.finished_at, run.error, run.retrying) = (state, Some(at), error, false);
        if run.cause == Cause::Delivery {
            run.is_orphan = true;
            return;
        }
        self.counters.count(state, run.count, at);
        if !run.is_orphan {
            if let (Some(endings), Owner::Schedule(_)) = (&mut self.endings, schedule.id) {
                endings.push(chain::Ending::of(schedule, &schedule.runs[position]));
            }
            deadline::note_end(schedule, position, self);
            alerts::note_end(schedule, position, self);
        }
    }

    /// Records `count` ticks that will never run, from `first` on, in one row.
    fn pass_over(
        &mut self,
        schedule: &mut Schedule,
        state: RunState,
        first: Time,
        count: u64,
        why: &str,
    ) {
        self.add_run(schedule, Cause::Timer, first).count = count;
        self.finish(schedule, schedule.runs.len() - 1, state, self.now, Some(why.into()));
    }
}
