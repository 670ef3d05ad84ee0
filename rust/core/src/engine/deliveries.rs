//! Claims the events and messages that this worker listens for.
//!
//! They take no thread or task from the jobs, and each channel has a limit of its own, so a slow
//! listener holds up nothing else.

use std::sync::Arc;

use foldhash::HashMap;

use crate::dispatch::attempt::Attempt;
use crate::error::Result;
use crate::event::Channel;
use crate::policy::{claim, delivery};
use crate::repository::Batch;
use crate::repository::next_work::{NextWork, Queue};
use crate::repository::routes::Route;
use crate::run::{ClaimId, Place};
use crate::time::Time;
use crate::worker::{Executor, WorkerId};

#[derive(Default)]
pub struct Deliveries {
    under_way: HashMap<ClaimId, Route>,
    drain: Option<Drain>,
}

/// A stopping worker delivers what was due at the stop or at the end of its last job, and no more.
#[derive(Clone, Copy)]
struct Drain {
    cutoff: Time,
    /// Whether to send a message that is waiting for its turn, since nobody may be left by then.
    hurries: bool,
}

fn is_messages(queue: &Queue) -> bool {
    queue.route == Route::of_handler(&Channel::Messages.handler())
}

impl Deliveries {
    pub fn begin(&mut self, attempts: &[Arc<Attempt>]) {
        self.under_way
            .extend(attempts.iter().map(|it| (it.claim_id(), Route::of_added(&it.definition))));
    }

    pub fn end(&mut self, attempt: &Attempt) {
        if attempt.executor == Executor::Listener {
            self.under_way.remove(&attempt.claim_id());
        }
    }

    pub fn wind_down(&mut self, now: Time) {
        self.drain.get_or_insert(Drain { cutoff: now, hurries: true });
    }

    /// Call it before `begin`.
    pub fn note_step(&mut self, ended_a_job: bool, next_work: &NextWork, now: Time) {
        let has_tried = next_work.deliveries.iter().any(|it| is_messages(it) && self.room(it) > 0);
        self.drain = self.drain.map(|drain| match ended_a_job {
            true => Drain { cutoff: now, hurries: true },
            false => Drain { hurries: drain.hurries && !has_tried, ..drain },
        });
    }

    fn room(&self, queue: &Queue) -> usize {
        let under_way = self.under_way.values().filter(|route| **route == queue.route).count();
        delivery::most_at_once(is_messages(queue)).saturating_sub(under_way)
    }

    fn hurries(&self, queue: &Queue) -> bool {
        self.drain.is_some_and(|drain| drain.hurries) && is_messages(queue)
    }

    fn cutoff(&self) -> Time {
        self.drain.map_or(Time::MAX, |drain| drain.cutoff)
    }

    /// When one can next be claimed.
    pub fn next(&self, next_work: &NextWork) -> impl Iterator<Item = Time> {
        let open = next_work.deliveries.iter().filter(|queue| self.room(queue) > 0);
        let ready =
            open.map(|it| if self.hurries(it) { it.ready.min(self.cutoff()) } else { it.ready });
        ready.filter(|at| *at <= self.cutoff())
    }

    pub fn claim(
        &self,
        batch: &mut Batch<'_>,
        next_work: &NextWork,
        (worker, place): (WorkerId, &Arc<Place>),
        claimed: &mut Vec<Arc<Attempt>>,
    ) -> Result<()> {
        let (now, first) = (batch.cx.now, batch.entries.len());
        let by = now.min(self.cutoff());
        for queue in &next_work.deliveries {
            let by = if self.hurries(queue) { Time::MAX } else { by };
            if queue.ready <= by {
                batch.load_one_offs(queue.route, "", by, self.room(queue))?;
            }
        }
        for schedule in batch.entries[first..].iter_mut().map(|entry| &mut entry.schedule) {
            // One whose claim was lost may still be under way here.
            let is_new = |id| self.under_way.keys().all(|claim| claim.0 != id);
            if let Some(run) = claim::next(schedule, |run| is_new(run.id)) {
                claim::claim(schedule, run, worker, place, false, now);
                claimed.push(Arc::new(Attempt::new(schedule, run, Executor::Listener, now)));
            }
        }
        Ok(())
    }
}
