//! What must hold, checked against what the handlers saw and against plain arithmetic.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use zenzip_core::definition::FOREVER;
use zenzip_core::dispatch::attempt::Attempt;
use zenzip_core::event::EventKind;
use zenzip_core::policy::Log;
use zenzip_core::repository::codec;
use zenzip_core::run::{AttemptRecord, AttemptState, ClaimId, Run, RunId, RunState};
use zenzip_core::schedule::{Owner, Schedule};
use zenzip_core::time::{Span, Time};
use zenzip_core::timing::jitter::JitterMode;

use crate::process::Process;
use crate::schedules::{Beat, GROUP_LIMIT, Season};
use crate::world::LEASE;

/// How often each kind of thing happened.
pub type Coverage = BTreeMap<&'static str, u64>;

struct Execution {
    token: u32,
    raised: Option<bool>,
}

/// A stretch of a schedule's life with one timing.
struct Era {
    beat: Beat,
    since: Time,
    /// Its runs have higher ids than this.
    after: RunId,
    /// If an engine made the change, the runs of its turn, after this one, are in no era.
    certain: RunId,
}

#[derive(Default)]
pub struct Audit {
    pub coverage: Coverage,
    pub clock_went_back: bool,
    /// The runs that control calls acknowledged, and the args that they must have.
    pub requested: BTreeMap<RunId, (Owner, Option<Arc<str>>)>,
    executions: Vec<Execution>,
    by_run: BTreeMap<RunId, Vec<usize>>,
    keys: BTreeMap<RunId, String>,
    /// For each key, the work that it names: a run that was asked for, or a tick.
    work: BTreeMap<String, (Owner, Option<RunId>, Time)>,
    /// For each event and run, the delivery that a listener finished with.
    heard: BTreeMap<(EventKind, RunId), RunId>,
    eras: BTreeMap<Owner, Vec<Era>>,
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

    pub fn note_timing(&mut self, schedule: &Schedule, now: Time, certain: RunId, last_run: RunId) {
        if schedule.state.removed {
            return self.forget(schedule.id);
        }
        let beat = Beat::of(&schedule.definition.timing.rule);
        let eras = self.eras.entry(schedule.id).or_default();
        if eras.last().is_none_or(|era| era.beat != beat) {
            eras.push(Era { beat, since: now, after: last_run, certain });
            let is_restored = eras.len() > 1 && certain != RunId::MAX;
            self.count("restored", is_restored.into());
        }
    }

    /// The schedule was removed, with its runs.
    pub fn forget(&mut self, id: Owner) {
        self.eras.remove(&id);
        self.requested.retain(|_, (owner, _)| *owner != id);
    }

    pub fn started(&mut self, attempt: &Attempt, now: Time) -> usize {
        let (options, run) = (&attempt.definition.options, &attempt.run);
        let early =
            if options.jitter_mode == JitterMode::Around { options.jitter } else { Span::ZERO };
        assert!(
            self.clock_went_back || now + early >= run.scheduled_at,
            "run {} started early",
            run.id
        );
        if let Some((_, args)) = self.requested.get(&run.id) {
            assert_eq!(&run.args, args, "run {} has other args than it was created with", run.id);
        }
        let (key, asked_for) =
            (run.key().to_string(), Some(run.id).filter(|_| !run.cause.is_tick()));
        let work = (attempt.owner, asked_for, run.scheduled_at);
        assert_eq!(
            *self.keys.entry(run.id).or_insert(key.clone()),
            key,
            "run {} changed its key",
            run.id
        );
        assert_eq!(*self.work.entry(key).or_insert(work), work, "one key names two pieces of work");

        let earlier = self.by_run.entry(run.id).or_default();
        if options.recoveries == 0 && options.retries != FOREVER {
            assert!(
                earlier.len() <= options.retries as usize,
                "run {} was repeated despite recoveries=0",
                run.id
            );
        }
        earlier.push(self.executions.len());
        self.executions.push(Execution { token: run.token, raised: None });
        self.executions.len() - 1
    }

    /// An event may be delivered again after a crash, but is never stored twice.
    pub fn heard(&mut self, delivery: &Attempt) {
        let event = codec::decode_event(delivery.run.args.as_deref().unwrap()).unwrap();
        let (run, id) = (&event.record.run, delivery.run.id);
        // A late tick that nobody has fired has no run.
        if run.id != 0 {
            assert_eq!(*self.heard.entry((event.kind, run.id)).or_insert(id), id, "{event:?}");
        }
        self.count(event.kind.into(), 1);
        self.count("delivery after a crash", delivery.run.was_lost.into());
    }

    /// Whatever was killed when, each failed run and each missed row is told of, and no other.
    pub fn check_told(&self, run: &Run) {
        for (kind, state) in
            [(EventKind::Failed, RunState::Failed), (EventKind::Missed, RunState::Missed)]
        {
            assert_eq!(self.heard.contains_key(&(kind, run.id)), run.state == state, "{run:?}");
        }
    }

    pub fn ended(&mut self, execution: usize, raised: bool) {
        self.executions[execution].raised = Some(raised);
    }

    /// Limits hold among the handlers that are executing, and a healthy process keeps its runs.
    pub fn check_limits(&mut self, processes: &[Process], claims: &BTreeSet<ClaimId>) {
        let (mut per_owner, mut in_group) = (BTreeMap::<Owner, usize>::new(), 0);
        for process in processes {
            for handler in &process.handlers {
                let (id, definition) = (handler.attempt.run.id, &handler.attempt.definition);
                if !claims.contains(&handler.attempt.claim_id()) {
                    assert!(
                        process.troubled + LEASE >= handler.started,
                        "run {id} was taken from a healthy process"
                    );
                    continue;
                }
                let running = per_owner.entry(handler.attempt.owner).or_default();
                *running += 1;
                in_group += u32::from(!definition.group().is_empty());
                assert!(*running <= definition.slots(), "run {id} overlaps too many others");
                assert!(in_group <= GROUP_LIMIT, "run {id} overfills its group");
            }
        }
    }

    /// `runs` is the schedule's whole history, oldest first, with none trimmed.
    pub fn check_ticks(&self, schedule: &Schedule, runs: &[Run], season: &Season) {
        let eras = &self.eras[&schedule.id];
        for (position, era) in eras.iter().enumerate() {
            let last = eras.get(position + 1).map(|next| next.after.min(next.certain));
            let in_era = |run: &&Run| run.id > era.after && last.is_none_or(|last| run.id <= last);
            let ticks =
                Vec::from_iter(runs.iter().filter(in_era).filter(|run| run.cause.is_tick()));
            let next = schedule.state.plan.filter(|_| last.is_none()).map(|plan| plan.tick);
            self.check_era(&schedule.name, era, &eras[..position], &ticks, next, season);
        }
    }

    /// A run's result is that of its last execution, and never a stale one's. Each execution is
    /// among its attempts, with its own output.
    pub fn check_run(&mut self, run: &Run, attempts: &[(AttemptRecord, String)]) {
        self.count(run.state.into(), run.count);
        self.count(run.cause.into(), 1);
        let executions = self.by_run.get(&run.id).cloned().unwrap_or_default();
        let last = executions.iter().copied().max_by_key(|it| self.executions[*it].token);
        let named = |text: Option<&str>| text?.strip_prefix("execution ")?.parse::<usize>().ok();
        match run.state {
            RunState::Succeeded => {
                let raised = last.and_then(|last| self.executions[last].raised);
                assert_eq!((raised, named(run.result.as_deref())), (Some(false), last), "{run:?}");
            }
            RunState::Failed if run.attempt as usize == executions.len() => {
                assert!(named(run.error.as_deref()).is_none_or(|it| Some(it) == last), "{run:?}");
            }
            RunState::Skipped | RunState::Missed => {
                assert!(executions.is_empty(), "{run:?} ran all the same")
            }
            _ => {}
        }
        for execution in executions {
            let token = self.executions[execution].token;
            let found = attempts.iter().find(|(attempt, _)| attempt.claim.1 == token);
            let (attempt, output) =
                found.unwrap_or_else(|| panic!("{run:?} lacks attempt {token}"));
            let may_lack_output =
                matches!(attempt.state, AttemptState::Lost | AttemptState::Running);
            let is_its_own = named(Some(output)) == Some(execution);
            assert!(
                is_its_own || (may_lack_output && output.is_empty()),
                "{attempt:?} has {output:?}"
            );
            self.count(
                "output of a lost attempt",
                u64::from(is_its_own && attempt.state == AttemptState::Lost),
            );
        }
    }

    /// Each tick is exactly one run, or is counted in one row.
    fn check_era(
        &self,
        name: &str,
        era: &Era,
        earlier: &[Era],
        rows: &[&Run],
        next: Option<Time>,
        season: &Season,
    ) {
        let starts = Vec::from_iter(rows.iter().map(|row| row.scheduled_at).chain(next));
        assert_eq!(
            BTreeSet::from_iter(&starts).len(),
            starts.len(),
            "{name} repeated a tick: {starts:?}"
        );
        let after = |at: Time| match era.beat {
            Beat::Cron { seconds, is_fixed } => {
                let next = Time::from_seconds((at.seconds() / seconds + 1) * seconds);
                Some(if is_fixed && season.second_pass.contains(&next) {
                    season.second_pass.end
                } else {
                    next
                })
            }
            // Setting the clock back moves an interval off its beat, as it must.
            Beat::Every(seconds) if !self.clock_went_back => Some(at + Span::SECOND * seconds),
            _ => None,
        };
        let (Some(first), Some(mut expected)) = (after(era.since), starts.first().copied()) else {
            return;
        };
        // The first tick is passed over if the former timing has just used it.
        let is_later = Some(expected) == after(first) || (self.clock_went_back && expected > first);
        let may_be_used = !earlier.is_empty() && is_later;
        // A timing that comes back takes up the tick that it was owed.
        let is_owed = expected < first && earlier.iter().any(|it| it.beat == era.beat);
        let may_be_restored = era.certain != RunId::MAX || is_owed;
        assert!(
            expected == first || may_be_used || may_be_restored,
            "{name} began at {expected}, not {first}"
        );
        for (row, following) in rows.iter().zip(&starts[1..]) {
            expected = (0..row.count).fold(expected, |at, _| after(at).unwrap());
            assert_eq!(*following, expected, "{name} lost or doubled ticks after {row:?}");
        }
    }
}
