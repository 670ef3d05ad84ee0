//! What must hold, checked against what the handlers saw and against plain arithmetic.

use std::collections::{BTreeMap, BTreeSet};

use zenzip_core::definition::FOREVER;
use zenzip_core::dispatch::attempt::Attempt;
use zenzip_core::policy::Log;
use zenzip_core::run::{Cause, Run, RunId, RunState, ScheduleId};
use zenzip_core::schedule::Schedule;
use zenzip_core::time::{Span, Time};
use zenzip_core::timing::jitter::JitterMode;

use crate::process::Process;
use crate::schedules::{Beat, GROUP_LIMIT};
use crate::world::LEASE;

/// How often each kind of thing happened.
pub type Coverage = BTreeMap<&'static str, u64>;

struct Execution {
    token: i64,
    raised: Option<bool>,
}

/// A stretch of a schedule's life with one timing.
struct Era {
    beat: Beat,
    since: Time,
    /// Its runs have higher numbers than this.
    after_seq: i64,
}

#[derive(Default)]
pub struct Audit {
    pub coverage: Coverage,
    pub clock_went_back: bool,
    executions: Vec<Execution>,
    by_run: BTreeMap<RunId, Vec<usize>>,
    eras: BTreeMap<ScheduleId, Vec<Era>>,
}

impl Audit {
    pub fn count(&mut self, what: &'static str, times: u64) {
        *self.coverage.entry(what).or_default() += times;
    }

    pub fn read_logs(&mut self, logs: Vec<Log>) {
        for (words, what) in [("was refused", "stale result"), ("will run again", "re-run")] {
            self.count(what, logs.iter().filter(|log| log.message.contains(words)).count() as u64);
        }
    }

    pub fn note_timing(&mut self, schedule: &Schedule, now: Time) {
        let beat = Beat::of(&schedule.definition.timing.rule);
        let eras = self.eras.entry(schedule.id).or_default();
        if eras.last().is_none_or(|era| era.beat != beat) {
            eras.push(Era { beat, since: now, after_seq: schedule.state.last_seq });
        }
    }

    pub fn started(&mut self, attempt: &Attempt, now: Time) -> usize {
        let options = &attempt.definition.options;
        let early =
            if options.jitter_mode == JitterMode::Around { options.jitter } else { Span::ZERO };
        assert!(
            self.clock_went_back || now + early >= attempt.scheduled_at,
            "run {} started early",
            attempt.id
        );

        let earlier = self.by_run.entry(attempt.id).or_default();
        if options.recoveries == 0 && options.retries != FOREVER {
            assert!(
                earlier.len() <= options.retries as usize,
                "run {} was repeated despite recoveries=0",
                attempt.id
            );
        }
        earlier.push(self.executions.len());
        self.executions.push(Execution { token: attempt.token, raised: None });
        self.executions.len() - 1
    }

    pub fn ended(&mut self, execution: usize, raised: bool) {
        self.executions[execution].raised = Some(raised);
    }

    /// Limits hold among the handlers that are executing, and a healthy process keeps its runs.
    pub fn check_limits(&mut self, processes: &[Process], schedules: &[Schedule]) {
        let (mut per_schedule, mut in_group) = (BTreeMap::<ScheduleId, usize>::new(), 0);
        for process in processes {
            for handler in &process.handlers {
                let (id, definition) = (handler.attempt.id, &handler.attempt.definition);
                let schedule = schedules.iter().find(|schedule| schedule.id == id.schedule);
                if !schedule.is_some_and(|schedule| {
                    schedule.claims().any(|claim| claim.token == handler.attempt.token)
                }) {
                    assert!(
                        process.troubled + LEASE >= handler.started,
                        "run {id} was taken from a healthy process"
                    );
                    continue;
                }
                let running = per_schedule.entry(id.schedule).or_default();
                *running += 1;
                in_group += u32::from(!definition.group().is_empty());
                assert!(*running <= definition.slots(), "run {id} overlaps too many others");
                assert!(in_group <= GROUP_LIMIT, "run {id} overfills its group");
            }
        }
        self.count("parked", schedules.iter().any(Schedule::has_parked).into());
    }

    /// `runs` is the schedule's whole history, oldest first.
    pub fn check_history(&mut self, schedule: &Schedule, runs: &[Run]) {
        let numbers = Vec::from_iter(runs.iter().map(|run| run.id.seq));
        assert_eq!(
            numbers,
            Vec::from_iter(1..=schedule.state.last_seq),
            "{} lost or doubled a row",
            schedule.name()
        );
        for run in runs {
            self.count(run.state.into(), run.count);
            self.check_result(run);
        }
        let eras = &self.eras[&schedule.id];
        for (position, era) in eras.iter().enumerate() {
            let last_seq = eras.get(position + 1).map(|next| next.after_seq);
            let in_era = |run: &&Run| {
                run.id.seq > era.after_seq && last_seq.is_none_or(|last| run.id.seq <= last)
            };
            let ticks = runs
                .iter()
                .filter(in_era)
                .filter(|run| matches!(run.cause, Cause::Timer | Cause::Catchup));
            let next = schedule.state.plan.filter(|_| last_seq.is_none()).map(|plan| plan.tick);
            self.check_ticks(schedule.name(), era, &Vec::from_iter(ticks), next);
        }
    }

    /// A run's result is that of its last execution, and never a stale one's.
    fn check_result(&self, run: &Run) {
        let executions = self.by_run.get(&run.id).map_or(&[][..], Vec::as_slice);
        let last =
            executions.iter().copied().max_by_key(|execution| self.executions[*execution].token);
        let blamed = run
            .error
            .as_deref()
            .and_then(|error| error.strip_prefix("execution ")?.parse::<usize>().ok());
        match run.state {
            RunState::Succeeded => {
                assert_eq!(
                    last.and_then(|last| self.executions[last].raised),
                    Some(false),
                    "{run:?} is not its last result"
                );
            }
            RunState::Failed if blamed.is_some() && run.attempt as usize == executions.len() => {
                assert_eq!(blamed, last, "{run:?} is not its last result");
            }
            RunState::Skipped | RunState::Missed => {
                assert!(executions.is_empty(), "{run:?} ran all the same")
            }
            _ => {}
        }
    }

    /// Each tick is exactly one run, or is counted in one row.
    fn check_ticks(&self, name: &str, era: &Era, rows: &[&Run], next: Option<Time>) {
        let starts = Vec::from_iter(rows.iter().map(|row| row.scheduled_at).chain(next));
        assert_eq!(
            BTreeSet::from_iter(&starts).len(),
            starts.len(),
            "{name} repeated a tick: {starts:?}"
        );
        let (period, first) = match era.beat {
            Beat::Cron(seconds) => {
                (seconds, Time::from_seconds((era.since.seconds() / seconds + 1) * seconds))
            }
            // Setting the clock back moves an interval off its beat, as it must.
            Beat::Every(seconds) if !self.clock_went_back => {
                (seconds, era.since + Span::SECOND * seconds)
            }
            _ => return,
        };
        let Some(mut expected) = starts.first().copied() else { return };
        // The first tick is passed over if the former timing has just used it.
        let may_be_used = era.after_seq > 0 && expected == first + Span::SECOND * period;
        assert!(expected == first || may_be_used, "{name} began at {expected}, not {first}");
        for (row, following) in rows.iter().zip(&starts[1..]) {
            expected = expected + Span::SECOND * period * row.count as i64;
            assert_eq!(*following, expected, "{name} lost or doubled ticks after {row:?}");
        }
    }
}
