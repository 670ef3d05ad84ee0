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

/// The deliveries that are under way here.
#[derive(Default)]
pub struct Deliveries(HashMap<ClaimId, Route>);

impl Deliveries {
    pub fn begin(&mut self, attempts: &[Arc<Attempt>]) {
        self.0.extend(attempts.iter().map(|it| (it.claim_id(), Route::of_added(&it.definition))));
    }

    pub fn end(&mut self, attempt: &Attempt) {
        if attempt.executor == Executor::Listener {
            self.0.remove(&attempt.claim_id());
        }
    }

    fn room(&self, queue: &Queue) -> usize {
        let is_messages = queue.route == Route::of_handler(&Channel::Messages.handler());
        let under_way = self.0.values().filter(|route| **route == queue.route).count();
        delivery::most_at_once(is_messages).saturating_sub(under_way)
    }

    /// When one can next be claimed.
    pub fn next(&self, next_work: &NextWork) -> impl Iterator<Item = Time> {
        next_work.deliveries.iter().filter(|queue| self.room(queue) > 0).map(|queue| queue.ready)
    }

    pub fn claim(
        &self,
        batch: &mut Batch<'_>,
        next_work: &NextWork,
        (worker, place): (WorkerId, &Arc<Place>),
        claimed: &mut Vec<Arc<Attempt>>,
    ) -> Result<()> {
        let (now, first) = (batch.cx.now, batch.entries.len());
        for queue in next_work.deliveries.iter().filter(|queue| queue.ready <= now) {
            batch.load_one_offs(queue.route, "", now, self.room(queue))?;
        }
        for schedule in batch.entries[first..].iter_mut().map(|entry| &mut entry.schedule) {
            // One whose claim was lost may still be under way here.
            let is_new = |id| self.0.keys().all(|claim| claim.0 != id);
            if let Some(run) = claim::next(schedule, |run| is_new(run.id)) {
                claim::claim(schedule, run, worker, place, false, now);
                claimed.push(Arc::new(Attempt::new(schedule, run, Executor::Listener, now)));
            }
        }
        Ok(())
    }
}
