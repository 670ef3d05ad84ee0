//! The end of a simulation: the faults stop, and what is in the store is checked.

use zenzip_core::clock::Source;
use zenzip_core::definition::Retention;
use zenzip_core::lock;
use zenzip_core::run::{Run, RunState};
use zenzip_core::time::Span;

use super::{EVERYTHING, LEASE, World};
use crate::faults::Faults;
use crate::schedules::{Beat, HANDLER};

/// Long enough for a stall, the longest handler, a lease, and then the slowest schedule.
const CALM: Span = Span::millis(45_000);
const LONGEST_STALL: Span = Span::millis(9_000);

impl World {
    pub(super) fn check_history(&mut self) {
        self.inspector.check_tables();
        let (all, now) = (self.history(None), self.clocks.wall());
        if !self.has_listeners {
            assert_eq!(self.inspector.count("cron_run WHERE cause = 5"), 0, "events pile up");
        }
        for run in &all {
            if self.has_listeners && run.finished_at < Some(now - Span::SECOND) {
                self.audit.check_told(run);
            }
            let attempts = self.control.attempts(run.id).unwrap().into_iter();
            self.audit
                .check_run(run, &Vec::from_iter(attempts.map(|(it, output, _)| (it, output))));
        }
        let mut listed = self.history(Some(HANDLER)).len();
        for schedule in self.inspector.schedules() {
            let runs = self.history(Some(&schedule.name));
            listed += runs.len();
            let successes =
                runs.iter().filter(|run| run.cause.is_tick() && run.state == RunState::Succeeded);
            match schedule.state.retention.unwrap() {
                Retention::Count(count) if count as usize == EVERYTHING => {
                    self.audit.check_ticks(&schedule, &runs, &self.season);
                }
                Retention::Count(count) => assert!(successes.count() <= count as usize),
                Retention::For(length) => {
                    let oldest = successes.filter_map(|run| run.finished_at).min();
                    let is_expired = oldest.is_some_and(|at| now - at > length + Span::SECOND * 3);
                    assert!(
                        !is_expired || self.audit.clock_went_back,
                        "{} keeps too much",
                        schedule.name
                    );
                }
            }
        }
        assert_eq!(listed, all.len(), "a run is in no history");
        // The simulation lasts less than the hour for which these are kept.
        let kept = self.audit.requested.iter().filter(|(_, (owner, _))| owner.schedule().is_some());
        for (id, _) in kept.filter(|_| now - self.season.across < Span::HOUR) {
            assert!(all.iter().any(|run| run.id == *id), "run {id} was lost");
        }
    }

    /// As processes leave, newest first, each schedule has the timing of one that is left.
    fn check_survivors(&mut self) {
        self.run_for(LONGEST_STALL + LEASE * 3);
        while let Some(newest) = self.processes.last() {
            for schedule in self.inspector.schedules() {
                let declared = self.processes.iter().flat_map(|process| &process.declared);
                let own = declared.filter(|recipe| *recipe.name == *schedule.name);
                let (own, stored) = (
                    Vec::from_iter(own.map(|it| it.beat)),
                    Beat::of(&schedule.definition.timing.rule),
                );
                assert!(own.is_empty() || own.contains(&stored), "{stored:?} is not among {own:?}");
            }
            newest.remote.stop(Span::ZERO);
            self.run_for(LONGEST_STALL + LEASE);
        }
    }

    /// Once faults stop, all that was fired finishes, and every schedule keeps time again.
    pub(super) fn check_progress(&mut self) {
        self.is_calm = true;
        self.processes.iter().for_each(|process| *lock(&process.faults) = Faults::default());
        if self.has_redeployed {
            self.check_survivors();
        }
        self.start_process();
        let before = self.inspector.schedules();
        for name in before.iter().filter(|it| !it.state.removed).map(|it| &*it.name) {
            self.control.resume(name, false).unwrap();
        }
        // Cron waits for a clock that was set back to pass its last tick again.
        let planned = before
            .iter()
            .filter_map(|schedule| schedule.state.plan)
            .map(|plan| plan.tick - self.clocks.wall())
            .max();
        self.run_for(CALM + planned.unwrap_or_default().max(Span::ZERO));

        let now = self.clocks.wall();
        let one_offs = self.history(Some(HANDLER));
        let is_late = |run: &&Run| !run.state.is_finished() && run.ready_at < now - Span::SECOND;
        assert_eq!(one_offs.iter().find(is_late), None, "a one-off made no progress");
        self.audit.count(
            "expired",
            self.audit
                .coverage
                .get("enqueued in all")
                .map_or(0, |all| all.saturating_sub(one_offs.len() as u64)),
        );
        for schedule in self.inspector.schedules() {
            assert!(!schedule.state.removed, "a removed schedule lingers");
            let (name, history) = (&schedule.name, self.history(Some(&schedule.name)));
            let stuck = history
                .iter()
                .find(|run| !run.state.is_finished() && run.fired_at < now - Span::SECOND);
            assert_eq!(stuck, None, "{name} made no progress: {:?}", schedule.state);
            assert!(
                schedule.next().is_none_or(|plan| plan.due() > now - Span::SECOND),
                "{name} is overdue"
            );
            let is_recent = |run: &Run| {
                run.state == RunState::Succeeded && run.fired_at > now - Span::SECOND * 12
            };
            let is_once = schedule.definition.timing.spec().starts_with("once");
            assert!(
                is_once || history.iter().any(is_recent),
                "{name} has stopped running: {:?}",
                schedule.state
            );
        }
    }
}
