//! Notices when this process has stalled or the clock has jumped, and corrects the plans that a
//! wrong clock has spoiled.

use std::sync::Arc;

use crate::clock::Clock;
use crate::error::Result;
use crate::policy::plan;
use crate::repository::CHUNK;
use crate::repository::find::Find;
use crate::repository::session::Session;
use crate::schedule::ScheduleId;
use crate::store::{Access, Lock};
use crate::time::{Span, Time};
use crate::timing::zone::Zone;

pub struct ClockWatch {
    clock: Arc<Clock>,
    /// How far the wall clock was ahead of the steady one at the last turn.
    wall_offset: Span,
    schedule_offset: Span,
    /// When the next turn should come, by the steady clock.
    expected_by: Time,
    /// Schedules to check against the clock and the zone rules, or `None` until they are found.
    to_review: Option<Vec<ScheduleId>>,
}

impl ClockWatch {
    pub fn new(clock: Arc<Clock>) -> ClockWatch {
        let mut watch = ClockWatch {
            clock,
            wall_offset: Span::ZERO,
            schedule_offset: Span::ZERO,
            expected_by: Time::MIN,
            to_review: None,
        };
        watch.schedule_offset = watch.read_schedule_offset();
        watch
    }

    pub fn start(&mut self, first_turn_within: Span) {
        self.wall_offset = self.clock.wall() - self.clock.steady();
        self.schedule_offset = self.read_schedule_offset();
        self.expect_turn_within(first_turn_within);
    }

    pub fn expect_turn_within(&mut self, sleep: Span) {
        self.expected_by = self.clock.steady() + sleep;
    }

    /// How long ago this turn was expected.
    pub fn lateness(&self) -> Span {
        self.clock.steady() - self.expected_by
    }

    /// Whether the process was suspended, or the wall clock jumped, since the last turn.
    pub fn has_stalled(&mut self, threshold: Span) -> bool {
        let offset = self.clock.wall() - self.clock.steady();
        let jump = (offset - std::mem::replace(&mut self.wall_offset, offset)).abs();
        jump.max(self.lateness()) > threshold
    }

    /// How far the schedules' clock is ahead of the steady one. It falls only if that is set back.
    fn read_schedule_offset(&self) -> Span {
        self.clock.now() - if self.clock.is_manual() { Time(0) } else { self.clock.steady() }
    }

    pub fn needs_review(&self) -> bool {
        self.to_review.as_ref().is_none_or(|ids| !ids.is_empty())
    }

    /// Corrects one chunk of the schedules that were planned by a wrong clock or by older zone
    /// rules. Returns whether there were any.
    pub fn review(&mut self, session: &mut Session) -> Result<bool> {
        let offset = self.read_schedule_offset();
        if offset + plan::SET_BACK < std::mem::replace(&mut self.schedule_offset, offset) {
            self.to_review = None;
        }
        let ids = match &mut self.to_review {
            Some(ids) => ids,
            None => self.to_review.insert(session.with(Access::Read, |batch| {
                Find::Outdated { now: batch.cx.now, rules: Zone::rules_version() }.ids(batch.txn)
            })?),
        };
        if ids.is_empty() {
            return Ok(false);
        }
        let rest = ids.len().saturating_sub(CHUNK);
        session.with(Access::Write, |batch| {
            for position in batch.load(Find::Ids(&ids[rest..]), Lock::Wait)? {
                plan::review(&mut batch.entries[position].schedule, &mut batch.cx);
            }
            batch.save()
        })?;
        ids.truncate(rest);
        Ok(true)
    }
}
