//! Makes the checks that fall due, a few at a time: expiry, deadlines and reminders.

use std::sync::Arc;

use crate::clock::Clock;
use crate::error::Result;
use crate::repository::session::Session;
use crate::store::Access;
use crate::time::{Span, Time};

/// Once it has caught up it waits this long, so that they are made in batches.
const PAUSE: Span = Span::SECOND;

pub struct Checks {
    clock: Arc<Clock>,
    /// When the last pass was, if it found anything.
    found_at: Option<Time>,
    /// By the steady clock.
    pause_ends: Time,
}

impl Checks {
    pub fn new(clock: Arc<Clock>) -> Checks {
        Checks { clock, found_at: None, pause_ends: Time::MIN }
    }

    /// When to make the next pass, given when the first check is due.
    pub fn next_pass(&self, first: Option<Time>) -> Option<Time> {
        let is_behind = first? <= self.found_at.unwrap_or(Time(i64::MIN));
        if is_behind || self.clock.is_manual() {
            return first;
        }
        first.max(Some(self.clock.now() + (self.pause_ends - self.clock.steady())))
    }

    pub fn is_due(&self, first: Option<Time>) -> bool {
        self.next_pass(first).is_some_and(|at| at <= self.clock.now())
    }

    pub fn pass(&mut self, session: &mut Session) -> Result<()> {
        let (found, now) =
            session.with(Access::Write, |batch| Ok((batch.make_checks()?, batch.cx.now)))?;
        (self.found_at, self.pause_ends) = (found.then_some(now), self.clock.steady() + PAUSE);
        Ok(())
    }
}
