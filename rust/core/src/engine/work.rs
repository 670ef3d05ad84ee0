//! Around the step: whether there is work, how much to take, and what follows from the commit.

use super::attempt::{Ending, Key};
use super::hub::{LEAD, LEAD_ON_A_SERVER, LOOP_ROOM};
use super::step::{Done, Room, Step};
use super::{Drive, Engine, Phase};
use crate::error::{Error, Result};
use crate::ledger::outlook::Served;
use crate::policy::Level;
use crate::policy::manage::AT_ONCE;
use crate::policy::settle::{Outcome, Report};
use crate::text::quoted;
use crate::time::{Span, Time};

/// Handlers quicker than this earn claims beyond the free threads.
const QUICK: Span = Span::millis(20);
const MOST_AHEAD: usize = 4_096;
/// Handlers that were just started get this long to make room, before more ticks are left pending.
const BREATHER: Span = Span::millis(2);
/// Claims go back to the store if no thread has taken one for this long.
pub(super) const HAND_BACK_AFTER: Span = Span::millis(100);

/// Times here are by the steady clock, unless they say otherwise.
#[derive(Debug, Default)]
pub struct Pace {
    window_start: Time,
    /// Quick handlers that ended in this window and in the one before.
    quick: [usize; 2],
    /// The attempt at the head of the threads' queue, and since when.
    head: Option<(Key, Time)>,
    stuck: Option<Stuck>,
    dispatched_at: Option<Time>,
}

/// Work that looked due but could not be taken, as when another process has it locked.
#[derive(Debug, Clone, Copy)]
struct Stuck {
    /// By the schedules' clock. Later work is not held back.
    up_to: Time,
    delay: Span,
    retry_at: Time,
}

impl Pace {
    pub fn note(&mut self, report: &Report) {
        let is_quick =
            report.outcome != Outcome::NotStarted && report.finished_at - report.started_at < QUICK;
        self.quick[0] += usize::from(is_quick);
    }

    pub fn roll(&mut self, at: Time) {
        match (at - self.window_start).0 / (QUICK / 2).0 {
            0 => return,
            1 => self.quick = [0, self.quick[0]],
            _ => self.quick = [0, 0],
        }
        self.window_start = at;
    }

    pub fn try_again(&mut self) {
        self.stuck = None;
    }

    /// When something here next needs a turn.
    pub fn deadline(&self, at: Time) -> Option<Time> {
        let retry = self.stuck.map(|stuck| stuck.retry_at).filter(|retry_at| *retry_at > at);
        retry.into_iter().chain(self.head.map(|(_, since)| since + HAND_BACK_AFTER)).min()
    }
}

impl Engine {
    fn room(&self) -> Room {
        let (threads, taken) = (self.settings.threads, self.hub.on_threads());
        // Under the test clock every handler seems instant, however long it waits.
        let quick =
            if self.hub.clock.is_manual() { 0 } else { self.pace.quick[0].max(self.pace.quick[1]) };
        Room {
            free_threads: threads.saturating_sub(taken),
            threads: (threads + MOST_AHEAD.min(2 * quick)).saturating_sub(taken),
            on_loop: LOOP_ROOM.saturating_sub(self.hub.for_loop.waiting()),
        }
    }

    /// See `Step::horizon`.
    pub(super) fn horizon(&self) -> Option<Time> {
        let swept = self.sweeps.iter().map(|sweep| sweep.cutoff).max();
        let horizon = match self.settings.drive {
            Drive::Timer => Some(Time::MAX),
            Drive::SweepsAndTriggers => swept.or(Some(AT_ONCE)),
            Drive::Sweeps => swept,
        };
        horizon.filter(|_| self.phase == Phase::Running && self.membership.enrolled)
    }

    /// The earliest time at which a step could fire or start something.
    pub(super) fn next_work(&self) -> Option<Time> {
        let (horizon, room) = (self.horizon()?, self.room());
        let has_slot = |group: &str, taken: i64| {
            group.is_empty()
                || self.settings.limits.get(group).is_some_and(|limit| taken < i64::from(*limit))
        };
        let queues =
            self.outlook.queues.iter().filter(|queue| {
                room.of(queue.kind) > 0 && has_slot(&queue.group, queue.slots_taken)
            });
        let stuck = self.pace.stuck.filter(|stuck| stuck.retry_at > self.hub.clock.steady());
        let clock = &self.hub.clock;
        let breather =
            self.pace.dispatched_at.filter(|_| self.sweeps.is_empty() && !clock.is_manual());
        let breather =
            breather.map(|at| at + BREATHER - clock.steady()).filter(|left| *left > Span::ZERO);
        let due = |served: &Served| match breather {
            Some(left) if room.of(served.kind) == 0 => {
                served.due.map(|due| due.max(clock.now() + left))
            }
            _ => served.due,
        };
        (self.outlook.routes.iter().filter_map(due))
            .chain(queues.map(|queue| queue.ready))
            .filter(|at| *at <= horizon && stuck.is_none_or(|stuck| *at > stuck.up_to))
            .min()
    }

    /// Whether runs that were ready by `cutoff` only wait for this process to have room.
    pub(super) fn lacks_room_for(&self, cutoff: Time) -> bool {
        let room = self.room();
        self.horizon().is_some()
            && self
                .outlook
                .queues
                .iter()
                .any(|queue| queue.ready <= cutoff && room.of(queue.kind) == 0)
    }

    /// How early to fire. With handlers at work it is not at all, as one may end just in time.
    pub(super) fn lead(&self) -> Span {
        let is_idle =
            self.hub.held().is_empty() && self.reports.is_empty() && self.sweeps.is_empty();
        let lead = if self.session.store.is_remote() { LEAD_ON_A_SERVER } else { LEAD };
        if is_idle && !self.hub.clock.is_manual() { lead } else { Span::ZERO }
    }

    pub(super) fn work(&mut self) -> Result<()> {
        let now = self.hub.clock.now();
        let lead = self.lead();
        let ahead = self.next_work().filter(|at| now < *at && *at <= now + lead);
        let now = ahead.unwrap_or(now);
        if self.reports.is_empty()
            && self.timed_out.is_empty()
            && self.next_work().is_none_or(|at| at > now)
        {
            return Ok(());
        }
        let mut step = Step {
            worker: self.worker,
            settings: &self.settings,
            finder: self.finder,
            outlook: &self.outlook,
            disowned: &self.disowned,
            reports: &self.reports,
            timed_out: &self.timed_out,
            horizon: self.horizon(),
            room: self.room(),
            settling: 0,
            done: Done::default(),
        };
        let result = self.session.carrying(|ledger| {
            if let Some(due) =
                ahead.filter(|due| (ledger.cx.now..=ledger.cx.now + lead).contains(due))
            {
                self.hub.open_at(due);
                ledger.cx.now = due;
            }
            step.run(ledger)
        });
        let done = step.done;
        match &result {
            Ok(()) => self.follow_up(done, now),
            // The commit may have landed. Fencing makes it safe to report everything again.
            Err(Error::Unavailable(_)) => {
                done.claimed
                    .iter()
                    .for_each(|attempt| self.hub.finish(attempt, Ending::NeverCalled));
                self.maybe_saved = self.maybe_saved.max(done.settled.len());
            }
            Err(_) => {}
        }
        result
    }

    fn follow_up(&mut self, done: Done, began: Time) {
        let fruitless = done.fired == 0 && done.claimed.is_empty() && self.reports.is_empty();
        let elapsed = self.hub.clock.elapsed();
        if !done.claimed.is_empty() {
            self.hub.dispatch(done.claimed.clone());
            self.pace.dispatched_at = Some(self.hub.clock.steady());
        }
        for attempt in done.claimed {
            self.sweeps.iter_mut().for_each(|sweep| sweep.started(&attempt));
            self.hub.held().insert(attempt, elapsed);
        }
        for (position, ((attempt, report), run)) in
            self.reports.drain(..).zip(&done.settled).enumerate()
        {
            let counts = !matches!(report.outcome, Outcome::NotStarted | Outcome::Released);
            self.sweeps
                .iter_mut()
                .for_each(|sweep| sweep.settled(&attempt, run.as_ref().filter(|_| counts)));
            if run.is_none() && counts && position >= self.maybe_saved {
                self.hub.log(Level::Warning, format!(
                    "schedule {}: the result of run {} was refused, since this process had lost its lease on it",
                    quoted(&attempt.schedule),
                    attempt.id
                ));
            }
        }
        self.timed_out.clear();
        self.maybe_saved = 0;
        if done.struck_off {
            self.was_struck_off();
        }

        self.is_stale |=
            done.moved_keys || fruitless || self.next_work().is_some_and(|at| at <= began);
        self.pace.stuck = fruitless.then(|| {
            let delay = self
                .pace
                .stuck
                .map_or(Span::MILLISECOND, |stuck| (stuck.delay * 2).min(self.poll_interval()));
            Stuck { up_to: began, delay, retry_at: self.hub.clock.steady() + delay }
        });
    }

    /// Gives back claims that slow handlers have left waiting, for other processes to take.
    pub(super) fn hand_back_stranded(&mut self) {
        let at = self.hub.clock.steady();
        self.pace.head = match (self.hub.pool.head(), self.pace.head) {
            (Some(key), Some((known, since))) if key == known => Some((key, since)),
            (head, _) => head.map(|key| (key, at)),
        };
        if self.pace.head.is_some_and(|(_, since)| at - since >= HAND_BACK_AFTER) {
            self.pace.head = self.pace.head.map(|(key, _)| (key, at));
            if self.hub.on_threads() > self.settings.threads {
                self.hand_back();
            } else {
                // With threads to spare it waits for the GIL, or for a thread that was refused.
                self.hub.dispatch(Vec::new());
            }
        }
    }

    pub(super) fn hand_back(&mut self) {
        for attempt in self.hub.pool.take_back() {
            self.hub.finish(&attempt, Ending::NeverCalled);
        }
    }
}
