//! Pausing and resuming one schedule, or the whole store.

use super::Control;
use crate::error::{Error, Result};
use crate::note::{Asker, Pause};
use crate::policy::{Context, pause};
use crate::repository::find::{Find, PAUSED};
use crate::repository::{CHUNK, maintenance};
use crate::schedule::Schedule;
use crate::store::Lock;
use crate::time::{Span, Time};

/// When a pause ends by itself.
#[derive(Debug, Clone, Copy)]
pub enum Until {
    Resumed,
    Time(Time),
    After(Span),
}

fn new_pause(until: Until, asker: &Asker, now: Time) -> Result<Pause> {
    let until = match until {
        Until::Resumed => None,
        Until::Time(at) => Some(at),
        Until::After(length) => Some(now + length),
    };
    match until {
        Some(end) if end <= now => Err(Error::Invalid(format!("until, {end}, has passed"))),
        _ => Ok(Pause { note: asker.at(now), until }),
    }
}

impl Control {
    pub fn pause(&self, name: &str, until: Until, asker: &Asker) -> Result<()> {
        self.edit(name, |schedule, cx| {
            pause::expire(schedule, cx);
            new_pause(until, asker, cx.now).map(|it| pause::pause(schedule, it))
        })
    }

    pub fn resume(&self, name: &str, catch_up: bool) -> Result<()> {
        self.edit(name, |schedule, cx| {
            pause::resume(schedule, catch_up, cx);
            Ok(())
        })
    }

    pub fn pause_all(&self, until: Until, asker: &Asker) -> Result<()> {
        let new = self.commit(|batch| {
            let new = new_pause(until, asker, batch.cx.now)?;
            maintenance::begin(batch.txn, &new).map(|()| new)
        })?;
        self.follow_maintenance(Find::Flagged(0), new.note.at, false)
    }

    /// Returns whether there was any maintenance to end.
    pub fn resume_all(&self, catch_up: bool) -> Result<bool> {
        let (was_on, now) = self.commit(|batch| {
            let was_on = maintenance::current(batch.txn, batch.cx.now, Lock::Wait)?.is_some();
            maintenance::end(batch.txn).map(|()| (was_on, batch.cx.now))
        })?;
        self.follow_maintenance(Find::Flagged(PAUSED), now, catch_up).map(|()| was_on)
    }

    /// Brings schedules in line with the store, a few at a time. Each transaction looks afresh, so
    /// a pause and a resume that overlap leave no mixture.
    fn follow_maintenance(&self, find: Find<'_>, since: Time, catch_up: bool) -> Result<()> {
        for ids in self.read(|batch| find.ids(batch.txn))?.chunks(CHUNK) {
            self.in_turn(|batch| {
                let current = maintenance::current(batch.txn, since, Lock::Wait)?;
                for position in batch.load(Find::Ids(ids), Lock::Wait)? {
                    let (schedule, cx) = batch.get(position);
                    pause::expire(schedule, cx);
                    match &current {
                        _ if schedule.state.removed => {}
                        Some(current) => pause::begin_maintenance(schedule, current),
                        None => pause::end_maintenance(schedule, catch_up, cx),
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    fn edit(
        &self,
        name: &str,
        change: impl FnOnce(&mut Schedule, &mut Context) -> Result<()>,
    ) -> Result<()> {
        self.commit(|batch| {
            let position = batch.named(name, Lock::Wait)?;
            let (schedule, cx) = batch.get(position);
            change(schedule, cx)
        })
    }
}
