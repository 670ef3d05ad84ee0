//! The one transaction that does the scheduling: record results, fire what is due, claim runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Settings;
use super::attempt::{Attempt, Key};
use super::held::Held;
use crate::definition::{Isolation, Overlap};
use crate::error::Result;
use crate::job::WorkerId;
use crate::ledger::find::Find;
use crate::ledger::outlook::Outlook;
use crate::ledger::registry::{self, Kind};
use crate::ledger::{Ledger, totals};
use crate::policy::fire::{Finder, fire};
use crate::policy::settle::{self, Outcome, Report};
use crate::policy::{claim, plan};
use crate::run::{Cause, Run};
use crate::store::Lock;
use crate::tally::Measure;
use crate::time::{Span, Time};

/// The most jobs that one step fires, which bounds how long results wait for the next.
const BATCH: usize = 1_024;
/// A step fires only as many ticks as it can start, unless they have waited this long.
const PATIENCE: Span = Span::millis(20);

/// How many more attempts this process should take on.
#[derive(Debug, Clone, Copy, Default)]
pub struct Room {
    pub free_threads: usize,
    /// The free threads, and as many again as will be free very soon.
    pub threads: usize,
    pub on_loop: usize,
}

impl Room {
    pub fn of(self, kind: Kind) -> usize {
        match kind {
            Kind::Thread => self.threads,
            Kind::Loop => self.on_loop,
        }
    }

    fn take(&mut self, kind: Kind, count: usize) {
        let counters = match kind {
            Kind::Thread => &mut [&mut self.threads, &mut self.free_threads][..],
            Kind::Loop => &mut [&mut self.on_loop][..],
        };
        counters.iter_mut().for_each(|counter| **counter = counter.saturating_sub(count));
    }
}

pub struct Step<'a> {
    pub worker: WorkerId,
    pub settings: &'a Settings,
    pub finder: Finder,
    pub outlook: &'a Outlook,
    pub held: &'a Held,
    pub reports: &'a [(Arc<Attempt>, Report)],
    pub timed_out: &'a [Key],
    /// Work is taken up only if it is due by then. `Time::MAX` stands for now; `None` for no work.
    pub horizon: Option<Time>,
    pub room: Room,
    pub done: Done,
}

/// Filled in as the step goes, since a claim may stand even if the commit's answer is lost.
#[derive(Default)]
pub struct Done {
    /// For each report, the run as it now stands, or `None` if the report was refused.
    pub settled: Vec<Option<Run>>,
    pub claimed: Vec<Arc<Attempt>>,
    pub fired: usize,
    pub struck_off: bool,
    pub moved_keys: bool,
}

impl Step<'_> {
    pub fn run(&mut self, ledger: &mut Ledger<'_>) -> Result<()> {
        // A claim in the name of a worker that is struck off would never be recovered.
        self.done.struck_off = registry::hold(ledger.txn, self.worker, Lock::Keep)?.is_none();
        self.settle(ledger)?;
        if let Some(horizon) = self.horizon.filter(|_| !self.done.struck_off) {
            let horizon = horizon.min(ledger.cx.now);
            let mut groups = Groups {
                limits: &self.settings.limits,
                free: BTreeMap::new(),
                ungrouped: usize::MAX,
            };
            self.load(ledger, horizon, &mut groups)?;
            let ready = self.fire(ledger, horizon);
            self.claim(ledger, ready, horizon, &mut groups)?;
        }
        self.done.moved_keys = ledger.save(Some(self.settings.history))?;
        Ok(())
    }

    fn settle(&mut self, ledger: &mut Ledger<'_>) -> Result<()> {
        let keys = self
            .reports
            .iter()
            .map(|(attempt, _)| attempt.key())
            .chain(self.timed_out.iter().copied());
        let mut ids = Vec::from_iter(keys.map(|(job, _)| job));
        ids.sort_unstable();
        ids.dedup();
        ledger.load(Find::Ids(&ids), Lock::Wait)?;

        for (job, token) in self.timed_out {
            let job = ledger.position(*job).map(|position| &mut ledger.entries[position].job);
            if let Some(claim) = job.and_then(|job| settle::held(job, self.worker, *token)) {
                claim.timed_out = Some(ledger.cx.now);
            }
        }
        for (attempt, report) in self.reports {
            let run = ledger.position(attempt.id.job).and_then(|position| {
                settle::settle(
                    &mut ledger.entries[position].job,
                    self.worker,
                    attempt.token,
                    report,
                    &mut ledger.cx,
                )
            });
            if run.is_some()
                && (attempt.cause, attempt.number) == (Cause::Timer, 1)
                && report.outcome != Outcome::NotStarted
            {
                ledger.cx.tally.observe(Measure::Lateness, report.started_at - attempt.ready_at);
            }
            self.done.settled.push(run);
        }
        Ok(())
    }

    /// Loads the jobs that have waited longest, pending runs before due ticks.
    fn load(&self, ledger: &mut Ledger<'_>, by: Time, groups: &mut Groups<'_>) -> Result<()> {
        let mut room = self.room;
        for queue in self.outlook.queues.iter().filter(|queue| queue.ready <= by) {
            if room.of(queue.kind) > 0 {
                let limit = room.of(queue.kind).min(*groups.free(ledger, &queue.group)?).min(BATCH);
                if limit > 0 {
                    let limit = limit + self.held.disowned();
                    let found = ledger.load(
                        Find::Ready { route: queue.route, group: &queue.group, by, limit },
                        Lock::Skip,
                    )?;
                    room.take(queue.kind, found.len());
                }
            }
        }

        let mut batch = BATCH;
        for served in &self.outlook.routes {
            let Some(due) = served.due.filter(|due| *due <= by && batch > 0) else { break };
            // Without a thread they are fired all the same, and wait as pending runs.
            let limit = match room.of(served.kind) {
                can_start if can_start > 0 && by - due < PATIENCE => can_start,
                can_start => can_start.max(BATCH / 4),
            };
            let found = ledger
                .load(Find::Due { route: served.route, by, limit: limit.min(batch) }, Lock::Skip)?;
            room.take(served.kind, found.len());
            batch -= found.len();
        }
        Ok(())
    }

    /// Fires the loaded jobs that this process serves, and returns those with a run to start.
    fn fire(&mut self, ledger: &mut Ledger<'_>, horizon: Time) -> Vec<(Time, usize, Kind)> {
        let mut ready = Vec::with_capacity(ledger.entries.len());
        for (position, entry) in ledger.entries.iter_mut().enumerate() {
            let Some(served) =
                self.outlook.routes.iter().find(|served| served.route == entry.route)
            else {
                continue;
            };
            let job = &mut entry.job;
            plan::review_waits(job, ledger.cx.now);
            if job.next().is_some_and(|plan| plan.due() <= horizon) {
                fire(job, self.finder, &mut ledger.cx);
                self.done.fired += 1;
            }
            let isolated = job.definition.options.isolation == Isolation::Process;
            let kind = if isolated { Kind::Thread } else { served.kind };
            ready.extend(
                claim::ready_at(job).filter(|at| *at <= horizon).map(|at| (at, position, kind)),
            );
        }
        ready.sort_by_key(|(at, ..)| *at);
        ready
    }

    fn claim(
        &mut self,
        ledger: &mut Ledger<'_>,
        ready: Vec<(Time, usize, Kind)>,
        horizon: Time,
        groups: &mut Groups<'_>,
    ) -> Result<()> {
        for (_, position, kind) in ready {
            let (id, definition) =
                (ledger.entries[position].job.id, ledger.entries[position].job.definition.clone());
            let at_most_once = definition.options.recoveries == 0;
            let side_by_side = definition.options.overlap == Overlap::Allow;
            let executing = |seq| self.held.has_disowned(id, side_by_side.then_some(seq));
            // A run that cannot be repeated must not be lost in this process's queue.
            let fits = |room: Room| {
                room.of(kind) > 0 && (room.free_threads > 0 || !at_most_once || kind == Kind::Loop)
            };
            while fits(self.room) {
                let slots = groups.free(ledger, definition.group())?;
                let job = &mut ledger.entries[position].job;
                let wanted = |run: &crate::job::LiveRun| {
                    *slots > 0 && run.ready_at <= horizon && !executing(run.seq)
                };
                let Some(run) = claim::claim(job, self.worker, ledger.cx.now, wanted) else {
                    break;
                };
                self.done.claimed.push(Arc::new(Attempt::new(job, &job.state.live[run], kind)));
                *slots -= 1;
                self.room.take(kind, 1);
                if at_most_once {
                    ledger.txn.make_durable();
                }
            }
        }
        Ok(())
    }
}

/// The slots left in each group, counted under the group's lock.
struct Groups<'a> {
    limits: &'a BTreeMap<String, u32>,
    free: BTreeMap<String, usize>,
    ungrouped: usize,
}

impl Groups<'_> {
    fn free(&mut self, ledger: &mut Ledger<'_>, group: &str) -> Result<&mut usize> {
        if group.is_empty() {
            return Ok(&mut self.ungrouped);
        }
        if !self.free.contains_key(group) {
            let free = match self.limits.get(group) {
                Some(limit) if ledger.txn.lock(&format!("group {group}"), false)? => {
                    let freed_now =
                        ledger.entries.iter().filter(|entry| entry.job.definition.group() == group);
                    let freed_now: i64 = freed_now
                        .map(|entry| entry.stored_slots(group) - entry.job.running() as i64)
                        .sum();
                    (i64::from(*limit) + freed_now - totals::slots_taken(ledger.txn, group)?).max(0)
                        as usize
                }
                _ => 0,
            };
            self.free.insert(group.into(), free);
        }
        Ok(self.free.get_mut(group).expect("it was just inserted"))
    }
}
