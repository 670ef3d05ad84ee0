//! The one transaction that does the scheduling: record results, fire what is due, claim runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::Settings;
use super::attempt::{Attempt, Key};
use crate::definition::{Isolation, Overlap};
use crate::error::Result;
use crate::job::{Lane, LiveRun, WorkerId};
use crate::ledger::find::Find;
use crate::ledger::outlook::Outlook;
use crate::ledger::registry::{self, Kind};
use crate::ledger::{Ledger, totals};
use crate::policy::fire::{Finder, fire};
use crate::policy::settle::{self, Outcome, Report};
use crate::policy::{claim, plan};
use crate::run::{Cause, Run, RunId};
use crate::store::Lock;
use crate::tally::Measure;
use crate::time::{Span, Time};

/// The most jobs that one step fires, which bounds how long results wait for the next.
const BATCH: usize = 512;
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
    /// Runs that were taken away and still execute here, which must not be claimed again.
    pub disowned: &'a HashMap<Key, RunId>,
    pub reports: &'a [(Arc<Attempt>, Report)],
    pub timed_out: &'a [Key],
    /// Work is taken up only if it is due by then. `Time::MAX` stands for now; `None` for no work.
    pub horizon: Option<Time>,
    pub room: Room,
    /// How many of the ledger's first entries are there for their results.
    pub settling: usize,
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

/// A loaded job with a run to start.
struct Ready {
    /// Since when it has had work to do.
    at: Time,
    position: usize,
    kind: Kind,
    /// The horizon for its ticks that have not been tried yet.
    ticks_by: Time,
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
        ledger.load_carried(ids)?;
        self.settling = ledger.entries.len();

        for (job, token) in self.timed_out {
            let job = ledger.position(*job).map(|position| &mut ledger.entries[position].job);
            if let Some(claim) = job.and_then(|job| settle::own_claim(job, self.worker, *token)) {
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
                    let limit = limit + self.disowned.len();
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
                can_start => can_start.max(BATCH / 2),
            };
            let found = ledger
                .load(Find::Due { route: served.route, by, limit: limit.min(batch) }, Lock::Skip)?;
            room.take(served.kind, found.len());
            batch -= found.len();
        }
        Ok(())
    }

    /// Fires the loaded jobs that this process serves, and returns those with a run to start.
    fn fire(&mut self, ledger: &mut Ledger<'_>, horizon: Time) -> Vec<Ready> {
        let mut ready = Vec::with_capacity(ledger.entries.len());
        for (position, entry) in ledger.entries.iter_mut().enumerate() {
            let Some(served) =
                self.outlook.routes.iter().find(|served| served.route == entry.route)
            else {
                continue;
            };
            let job = &mut entry.job;
            plan::review_waits(job, ledger.cx.now);
            let due = job.next().map(|plan| plan.due()).filter(|due| *due <= horizon);
            if due.is_some() {
                fire(job, self.finder, &mut ledger.cx);
                self.done.fired += 1;
            }
            let isolated = job.definition.options.isolation == Isolation::Process;
            let kind = if isolated { Kind::Thread } else { served.kind };
            // Without a timer, what was just fired or has waited for a run here is still owed.
            let is_owed = position < self.settling || due.is_some();
            let ticks_by = if is_owed { ledger.cx.now } else { horizon };
            let at = claim::ready_at(job).filter(|at| *at <= ticks_by);
            ready.extend(at.map(|at| Ready {
                at: due.map_or(at, |due| due.min(at)),
                position,
                kind,
                ticks_by,
            }));
        }
        ready.sort_by_key(|ready| ready.at);
        ready
    }

    fn claim(
        &mut self,
        ledger: &mut Ledger<'_>,
        ready: Vec<Ready>,
        horizon: Time,
        groups: &mut Groups<'_>,
    ) -> Result<()> {
        for Ready { at, position, kind, ticks_by } in ready {
            let (id, definition) =
                (ledger.entries[position].job.id, ledger.entries[position].job.definition.clone());
            let at_most_once = definition.options.recoveries == 0;
            let side_by_side = definition.options.overlap == Overlap::Allow;
            let executing = |seq| {
                self.disowned.values().any(|run| run.job == id && (run.seq == seq || !side_by_side))
            };
            // A run that cannot be repeated must not be lost in this process's queue.
            let fits = |room: Room| {
                room.of(kind) > 0 && (room.free_threads > 0 || !at_most_once || kind == Kind::Loop)
            };
            while fits(self.room) {
                let slots = groups.free(ledger, definition.group())?;
                let job = &mut ledger.entries[position].job;
                let wanted = |run: &LiveRun| {
                    let by = if run.is_fresh() && run.lane() == Lane::Ticks {
                        ticks_by
                    } else {
                        horizon
                    };
                    *slots > 0 && run.ready_at <= by && !executing(run.seq)
                };
                let Some(run) = claim::claim(job, self.worker, ledger.cx.now, wanted) else {
                    break;
                };
                self.done.claimed.push(Arc::new(Attempt::new(job, &job.state.live[run], kind, at)));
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
