//! Which schedules and one-offs a step loads.

use foldhash::{HashMap, HashSet};

use super::Step;
use super::groups::{self, Groups};
use crate::error::Result;
use crate::policy::capacity::free_in_group;
use crate::policy::claim;
use crate::repository::find::Find;
use crate::repository::next_work::Queue;
use crate::repository::routes::Route;
use crate::repository::{Batch, Entry};
use crate::store::Lock;
use crate::time::{Span, Time};

/// The most schedules that one step fires, which bounds how long results wait for the next.
const BATCH: usize = 512;
/// A step fires only as many ticks as it can start, unless they have waited this long.
const LONGEST_FIRE_DELAY: Span = Span::millis(20);
/// Schedules with only a backlog have waited longest, and so hide those with a tick behind them. A
/// step looks this much further into a queue, and further still if that is not enough.
const LOOK_FURTHER: usize = 3;

impl<'a> Step<'a> {
    /// The queues of one kind that could start a run. As far as is known, their groups have room.
    fn open_queues(&self, of_one_offs: bool, by: Time) -> Vec<&'a Queue> {
        let reports = self.unsaved.reports.iter().map(|(attempt, _)| attempt.definition.group());
        let freed = HashSet::from_iter(reports.filter(|group| !group.is_empty()));
        let has_room = |Queue { group, running_in_group, .. }: &Queue| {
            group.is_empty()
                || free_in_group(self.settings.limits.get(group).copied(), *running_in_group) > 0
                || freed.contains(&**group)
        };
        let is_open = |queue: &&Queue| {
            queue.is_of_one_offs == of_one_offs
                && queue.ready <= by
                && self.capacity.of(queue.executor) > 0
                && has_room(queue)
        };
        self.next_work.queues.iter().filter(is_open).collect()
    }

    /// Loads from the first of the queues that have a group, all at once.
    fn load_grouped(
        &self,
        batch: &mut Batch<'_>,
        queues: &[&Queue],
        extra: usize,
        by: Time,
        groups: &mut Groups<'_>,
    ) -> Result<()> {
        let room = self.capacity.threads.max(self.capacity.on_loop.min(BATCH));
        let grouped = queues.iter().copied().filter(|queue| !queue.group.is_empty());
        let grouped = Vec::from_iter(grouped.take(groups::MOST_AT_ONCE.min(room + extra)));
        groups.count(batch.txn, grouped.iter().map(|queue| &*queue.group))?;
        let share = BATCH.div_ceil(grouped.len().max(1));
        let heads = grouped.into_iter().filter_map(|queue| {
            let limit = self.capacity.of(queue.executor).min(groups.free(&queue.group)).min(share);
            (limit > 0).then_some((queue, limit + extra + self.disowned.len()))
        });
        batch.load_heads(&Vec::from_iter(heads), by)
    }

    /// Loads the one-offs that have waited longest, from the queues whose turn it is.
    pub(super) fn load_one_offs(
        &self,
        batch: &mut Batch<'_>,
        by: Time,
        groups: &mut Groups<'_>,
    ) -> Result<()> {
        let (mut queues, mut capacity) = (self.open_queues(true, by), self.capacity);
        queues.sort_by_cached_key(|it| self.turns.get(&(it.route, it.group.clone())).copied());
        self.load_grouped(batch, &queues, 0, by, groups)?;
        for queue in queues.into_iter().filter(|queue| queue.group.is_empty()) {
            if let limit @ 1.. = capacity.of(queue.executor).min(BATCH) {
                let found =
                    batch.load_one_offs(queue.route, "", by, limit + self.disowned.len())?;
                capacity.take(queue.executor, found);
            }
        }
        Ok(())
    }

    /// Loads schedules from one queue until `wanted` of them have a prompt run, and says how many do.
    fn load_prompt(
        &self,
        batch: &mut Batch<'_>,
        (route, group): (Route, &str),
        by: Time,
        wanted: usize,
    ) -> Result<usize> {
        let mut limit = wanted + self.disowned.len() + LOOK_FURTHER;
        loop {
            let found = batch.load(Find::Ready { route, group, by, limit }, Lock::Skip)?;
            let backlogs =
                found.iter().filter(|at| claim::has_only_backlog(&batch.entries[**at].schedule));
            let prompt = found.len() - backlogs.count();
            if prompt >= wanted || found.len() < limit || limit >= BATCH {
                return Ok(prompt.min(wanted));
            }
            limit *= 4;
        }
    }

    /// Loads the schedules that have waited longest, pending runs before due ticks.
    pub(super) fn load_schedules(
        &self,
        batch: &mut Batch<'_>,
        by: Time,
        groups: &mut Groups<'_>,
    ) -> Result<()> {
        let (queues, mut capacity) = (self.open_queues(false, by), self.capacity);
        self.load_grouped(batch, &queues, LOOK_FURTHER, by, groups)?;
        let mut backlogs = HashMap::<String, usize>::default();
        for Entry { schedule, .. } in batch.entries.iter().map(|entry| &**entry) {
            let group = schedule.definition.group();
            if !group.is_empty() && claim::has_only_backlog(schedule) {
                *backlogs.entry(group.into()).or_default() += 1;
            }
        }
        for Queue { route, group, executor, .. } in queues {
            if group.is_empty() || backlogs.get(group) > Some(&LOOK_FURTHER) {
                let wanted = capacity.of(*executor).min(groups.free(group)).min(BATCH);
                if wanted > 0 {
                    capacity.take(*executor, self.load_prompt(batch, (*route, group), by, wanted)?);
                }
            }
        }

        let mut left = BATCH;
        for served in &self.next_work.routes {
            let Some(due) = served.due.filter(|due| *due <= by && left > 0) else { break };
            // Without a thread they are fired all the same, and wait as pending runs.
            let limit = match capacity.of(served.executor) {
                can_start if can_start > 0 && by - due < LONGEST_FIRE_DELAY => can_start,
                can_start => can_start.max(BATCH / 2),
            };
            let find = Find::Due { route: served.route, by, limit: limit.min(left) };
            let found = batch.load(find, Lock::Skip)?.len();
            capacity.take(served.executor, found);
            left -= found;
        }
        Ok(())
    }
}
