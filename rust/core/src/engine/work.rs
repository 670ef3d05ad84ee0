//! Around the step: whether there is work, how much to take, and what follows from the commit.

use super::attempt::Ending;
use super::hub::{LEAD, LEAD_ON_A_SERVER, LOOP_ROOM};
use super::step::{Done, Room, Step};
use super::{Drive, Engine, Phase};
use crate::error::{Error, Result};
use crate::ledger::outlook::Queue;
use crate::policy::Level;
use crate::policy::manage::AT_ONCE;
use crate::policy::settle::Outcome;
use crate::text::quoted;
use crate::time::{Span, Time};

impl Engine {
    fn room(&self) -> Room {
        let (threads, taken) = (self.settings.threads, self.hub.on_threads());
        // Under the test clock every handler seems instant, however long it waits.
        let ahead = if self.hub.clock.is_manual() { 0 } else { self.pace.ahead() };
        Room {
            free_threads: threads.saturating_sub(taken),
            threads: (threads + ahead).saturating_sub(taken),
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
        let (clock, steady) = (&self.hub.clock, self.hub.clock.steady());
        let breather = self
            .pace
            .breather_left(steady)
            .filter(|_| self.sweeps.is_empty() && !clock.is_manual());
        let ticks = self.outlook.routes.iter().filter_map(|served| match breather {
            Some(left) if room.of(served.kind) == 0 => Some(served.due?.max(clock.now() + left)),
            _ => served.due,
        });
        let queues = self
            .outlook
            .queues
            .iter()
            .filter(|queue| room.of(queue.kind) > 0 && self.has_slot(queue));
        let stuck_up_to = self.pace.stuck_up_to(steady);
        let times = ticks.chain(queues.map(|queue| queue.ready));
        times.filter(|at| *at <= horizon && Some(*at) > stuck_up_to).min()
    }

    fn has_slot(&self, queue: &Queue) -> bool {
        let limit = || self.settings.limits.get(&queue.group).map(|limit| i64::from(*limit));
        queue.group.is_empty() || limit().is_some_and(|limit| queue.slots_taken < limit)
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
        let (lead, next) = (self.lead(), self.next_work());
        let ahead = next.filter(|at| now < *at && *at <= now + lead);
        let by = ahead.unwrap_or(now);
        let has_news = !self.reports.is_empty() || !self.timed_out.is_empty();
        if !has_news && next.is_none_or(|at| at > by) {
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
            Ok(()) => self.follow_up(done, by),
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
            self.pace.note_dispatch(self.hub.clock.steady());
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
        if fruitless {
            self.pace.note_fruitless(began, self.hub.clock.steady());
        } else {
            self.pace.try_again();
        }
    }

    /// Gives back claims that slow handlers have left waiting, for other processes to take.
    pub(super) fn hand_back_stranded(&mut self) {
        if !self.pace.is_stranded(self.hub.pool.head(), self.hub.clock.steady()) {
            return;
        }
        if self.hub.on_threads() > self.settings.threads {
            self.hand_back();
        } else {
            // With threads to spare it waits for the GIL, or for a thread that was refused.
            self.hub.dispatch(Vec::new());
        }
    }

    pub(super) fn hand_back(&mut self) {
        for attempt in self.hub.pool.take_back() {
            self.hub.finish(&attempt, Ending::NeverCalled);
        }
    }
}
