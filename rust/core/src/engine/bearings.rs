//! Notices when this process has stalled or the clock has jumped, and corrects what that spoils.

use super::Engine;
use crate::error::Result;
use crate::ledger::CHUNK;
use crate::ledger::find::Find;
use crate::policy::plan;
use crate::run::JobId;
use crate::store::{Access, Lock};
use crate::time::{Span, Time};
use crate::timing::zone::Zone;

/// How the clocks stood at the last turn.
#[derive(Debug, Default)]
pub struct Bearings {
    wall_offset: Span,
    schedule_offset: Span,
    /// When the next turn should come, by the steady clock.
    pub expected_by: Time,
    /// Jobs to check against the clock and the zone rules, or `None` if they are yet to be found.
    doubtful: Option<Vec<JobId>>,
}

impl Bearings {
    pub fn has_doubts(&self) -> bool {
        self.doubtful.as_ref().is_none_or(|ids| !ids.is_empty())
    }
}

impl Engine {
    pub(super) fn take_first_bearings(&mut self) {
        let steady = self.hub.clock.steady();
        self.bearings.wall_offset = self.hub.clock.wall() - steady;
        self.bearings.schedule_offset = self.schedule_offset();
        self.bearings.expected_by = steady + self.settings.lease;
    }

    /// Notices a suspend, a stop or a jump of the wall clock.
    pub(super) fn take_bearings(&mut self) {
        let steady = self.hub.clock.steady();
        let wall_offset = self.hub.clock.wall() - steady;
        let jump =
            (wall_offset - std::mem::replace(&mut self.bearings.wall_offset, wall_offset)).abs();
        if jump.max(steady - self.bearings.expected_by) > self.stall_threshold() {
            self.membership.note_stall(steady);
            self.refresh();
        }
    }

    /// A figure that falls only when the schedules' clock is set back.
    fn schedule_offset(&self) -> Span {
        let clock = &self.hub.clock;
        clock.now() - if clock.is_manual() { Time(0) } else { clock.steady() }
    }

    /// Corrects one batch of the jobs that were planned by a wrong clock or by older zone rules.
    pub(super) fn review(&mut self) -> Result<()> {
        let offset = self.schedule_offset();
        if offset + plan::SET_BACK < std::mem::replace(&mut self.bearings.schedule_offset, offset) {
            self.bearings.doubtful = None;
        }
        let ids = match &mut self.bearings.doubtful {
            Some(ids) => ids,
            None => self.bearings.doubtful.insert(self.session.with(Access::Read, |ledger| {
                Find::Doubtful { now: ledger.cx.now, rules: Zone::rules_version() }.ids(ledger.txn)
            })?),
        };
        if !ids.is_empty() {
            let rest = ids.len().saturating_sub(CHUNK);
            self.session.with(Access::Write, |ledger| {
                for position in ledger.load(Find::Ids(&ids[rest..]), Lock::Wait)? {
                    plan::review(&mut ledger.entries[position].job, &mut ledger.cx);
                }
                ledger.save(None)
            })?;
            ids.truncate(rest);
            self.is_stale = true;
        }
        Ok(())
    }
}
