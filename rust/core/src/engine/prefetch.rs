//! How much work to take on, and when to hold back. Times here are by the steady clock.

use std::sync::Arc;

use crate::dispatch::attempt::Attempt;
use crate::policy::settle::{Outcome, Report};
use crate::run::ClaimId;
use crate::time::{Span, Time};

/// While handlers end within this time, more runs are claimed than there are free threads.
const QUICK: Span = Span::millis(20);
const MOST_AHEAD: usize = 4_096;
/// With every thread busy, due ticks wait this long for one before they are left as pending runs.
const HOLD_OFF: Span = Span::millis(2);
/// A claim is stranded if no thread has taken it for this long.
const STRANDED_AFTER: Span = Span::millis(100);
/// Locked work hides the later work on its route, so it is retried at least this often.
const LONGEST_RETRY: Span = Span::millis(50);

/// A run that kills its process is likely to have done so by then.
const TIME_TO_CRASH: Span = Span::millis(50);

#[derive(Debug, Default)]
pub struct Prefetch {
    window_start: Time,
    /// Quick handlers that ended in this window and in the one before.
    quick: [usize; 2],
    /// The attempt at the head of the threads' queue, and since when.
    head: Option<(ClaimId, Time)>,
    locked: Option<Locked>,
    dispatched_at: Option<Time>,
    /// The last attempt to be dispatched after a crash, its run's crashes, and when.
    recovered: Option<(ClaimId, u32, Time)>,
}

/// Work that looked due but could not be taken, as when another process has it locked.
#[derive(Debug, Clone, Copy)]
struct Locked {
    /// By the schedules' clock.
    up_to: Time,
    delay: Span,
    retry_at: Time,
}

impl Prefetch {
    pub fn roll(&mut self, at: Time) {
        match (at - self.window_start).0 / (QUICK / 2).0 {
            0 => return,
            1 => self.quick = [0, self.quick[0]],
            _ => self.quick = [0, 0],
        }
        self.window_start = at;
    }

    pub fn note_report(&mut self, claim: ClaimId, report: &Report) {
        self.recovered.take_if(|(recovered, ..)| *recovered == claim);
        let is_quick = report.finished_at - report.started_at < QUICK;
        self.quick[0] += usize::from(is_quick && report.outcome != Outcome::NotStarted);
    }

    /// How many attempts to claim beyond the free threads.
    pub fn ahead(&self) -> usize {
        MOST_AHEAD.min(2 * self.quick[0].max(self.quick[1]))
    }

    pub fn note_dispatch(&mut self, attempts: &[Arc<Attempt>], at: Time) {
        self.dispatched_at = Some(at);
        if let Some(attempt) = attempts.iter().find(|attempt| attempt.run.crashes > 0) {
            self.recovered = Some((attempt.claim_id(), attempt.run.crashes, at));
        }
    }

    pub fn crashes_of_newest(&self, at: Time) -> u32 {
        self.recovered.filter(|(.., since)| at - *since < TIME_TO_CRASH).map_or(0, |it| it.1)
    }

    pub fn hold_off(&self, at: Time) -> Option<Span> {
        Some(self.dispatched_at? + HOLD_OFF - at).filter(|left| *left > Span::ZERO)
    }

    /// Notes that a step found nothing that it could take of the work due by `up_to`.
    pub fn note_locked(&mut self, up_to: Time, at: Time) {
        let delay =
            self.locked.map_or(Span::MILLISECOND, |locked| LONGEST_RETRY.min(locked.delay * 2));
        self.locked = Some(Locked { up_to, delay, retry_at: at + delay });
    }

    pub fn try_again(&mut self) {
        self.locked = None;
    }

    /// Work due by then is not worth another step yet.
    pub fn locked_up_to(&self, at: Time) -> Option<Time> {
        self.locked.filter(|locked| locked.retry_at > at).map(|locked| locked.up_to)
    }

    /// Takes the head of the threads' queue, and says whether it has been there too long.
    pub fn is_stranded(&mut self, head: Option<ClaimId>, at: Time) -> bool {
        let since =
            self.head.filter(|(known, _)| Some(*known) == head).map_or(at, |(_, since)| since);
        let is_stranded = at - since >= STRANDED_AFTER;
        self.head = head.map(|key| (key, if is_stranded { at } else { since }));
        is_stranded
    }

    /// When something here next needs a turn.
    pub fn deadline(&self, at: Time) -> Option<Time> {
        let retry = self.locked.map(|locked| locked.retry_at).filter(|retry_at| *retry_at > at);
        retry.into_iter().chain(self.head.map(|(_, since)| since + STRANDED_AFTER)).min()
    }
}
