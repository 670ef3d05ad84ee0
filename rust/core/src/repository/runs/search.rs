//! Finds the newest runs: of one schedule, of one handler, or of all.

use std::cmp::Reverse;

use strum::VariantArray;

use super::{IS_WORK, RUNNING, StoredRun};
use crate::error::Result;
use crate::repository::routes::Route;
use crate::repository::{Batch, history};
use crate::run::{Run, RunId, RunState};
use crate::schedule::{Category, History, ScheduleId};
use crate::store::{Lock, Param, Query, Txn};
use crate::time::Time;

#[derive(Debug, Clone)]
pub struct Filter {
    pub states: Vec<RunState>,
    /// The range of `scheduled_at`.
    pub scheduled: std::ops::Range<Time>,
    pub limit: usize,
}

impl Filter {
    /// The newest runs, whatever they are.
    pub fn any(limit: usize) -> Filter {
        Filter {
            states: RunState::VARIANTS.into(),
            scheduled: Time(i64::MIN)..Time(i64::MAX),
            limit,
        }
    }

    fn accepts(&self, run: &Run) -> bool {
        self.states.contains(&run.state) && self.scheduled.contains(&run.scheduled_at)
    }

    fn may_accept(&self, category: Category) -> bool {
        let mut finished = self.states.iter().filter(|state| state.is_finished());
        finished.any(|state| match category {
            Category::Successes => *state == RunState::Succeeded,
            Category::OtherOutcomes => *state != RunState::Succeeded,
            Category::Requested => true,
        })
    }
}

/// Runs with lower ids came from format 1.
pub(in crate::repository) fn first_ordered_run(txn: &mut dyn Txn) -> Result<RunId> {
    Ok(txn.number("SELECT first_ordered_run FROM cron_meta", &[])?.unwrap_or(1))
}

impl Batch<'_> {
    /// The newest runs that meet `condition` and the filter's times, in the order given.
    fn newest_where(
        &mut self,
        condition: &str,
        order: &str,
        filter: &Filter,
    ) -> Result<Vec<StoredRun>> {
        let clause = format!(
            "{condition} AND {IS_WORK} AND scheduled_at >= $1 AND scheduled_at < $2 ORDER BY {order} LIMIT $3 + 0"
        );
        let params: [Param<'_>; 3] =
            [filter.scheduled.start.into(), filter.scheduled.end.into(), filter.limit.into()];
        self.runs_where(Query::new(&clause, &params))
    }

    /// The newest runs of all, or the newest one-offs of one handler.
    pub fn newest_runs(
        &mut self,
        handler: Option<Route>,
        filter: &Filter,
    ) -> Result<Vec<StoredRun>> {
        let codes = Vec::from_iter(filter.states.iter().map(|state| (*state as i64).to_string()));
        // Adding zero keeps the planner from an index that would need its rows sorted.
        let any_state = format!("state + 0 IN ({})", codes.join(", "));
        let conditions = match handler {
            Some(route) => vec![format!("route = {} AND {any_state}", route.0)],
            None if filter.states.contains(&RunState::Succeeded) => vec![any_state],
            None => codes.iter().map(|code| format!("state = {code} AND state <> 0")).collect(),
        };
        let (first_ordered, mut found) = (first_ordered_run(self.txn)?, Vec::new());
        for condition in &conditions {
            found.extend(self.newest_where(
                &format!("{condition} AND id >= {first_ordered}"),
                "id DESC",
                filter,
            )?);
        }
        found.sort_unstable_by_key(|it| Reverse(it.run.id));
        if found.len() < filter.limit && first_ordered > 1 && handler.is_none() {
            let (ordered, order) = (found.len(), "fired_at DESC, schedule DESC, id DESC");
            for condition in &conditions {
                found.extend(self.newest_where(
                    &format!("{condition} AND id < {first_ordered}"),
                    order,
                    filter,
                )?);
            }
            found[ordered..]
                .sort_unstable_by_key(|it| Reverse((it.run.fired_at, it.owner, it.run.id)));
        }
        found.truncate(filter.limit);
        Ok(found)
    }

    /// The newest runs of a loaded schedule.
    pub fn newest_runs_of(&mut self, position: usize, filter: &Filter) -> Result<Vec<Run>> {
        let schedule = &self.entries[position].schedule;
        let Some(id) = schedule.id.schedule() else { return Ok(Vec::new()) };
        let (counts, histories) = (schedule.counts(), schedule.state.history.clone());
        let mut newest = Newest { runs: Vec::new(), filter };
        for (state, count, condition) in [
            (RunState::Pending, counts.pending(), format!("lane IS NOT NULL AND schedule = {id}")),
            (RunState::Running, counts.running(), format!("{RUNNING} AND schedule + 0 = {id}")),
        ] {
            if count > 0 && filter.states.contains(&state) {
                newest.add(self.newest_where(&condition, "id + 0 DESC", filter)?);
            }
        }
        for (category, history) in Category::VARIANTS.iter().zip(histories) {
            if filter.may_accept(*category) {
                self.search_history(id, *category, history, &mut newest)?;
            }
        }
        Ok(newest.runs)
    }

    /// Reads from the newest end, and only as far as a run could still be among the newest.
    fn search_history(
        &mut self,
        id: ScheduleId,
        category: Category,
        History { oldest, mut pages, newest: mut kept, mut highest_older, .. }: History,
        newest: &mut Newest<'_>,
    ) -> Result<()> {
        let (mut oldest, mut at_once) =
            (Some(oldest), newest.filter.limit.div_ceil(History::PAGE).max(1));
        loop {
            let mut ids = Vec::from_iter(kept.iter().map(|kept| kept.run));
            ids.sort_unstable_by_key(|id| Reverse(*id));
            // The newest are likely to be enough, which spares reading the rest.
            let (likely, rest) = ids.split_at(ids.len().min(newest.filter.limit));
            for ids in [likely, rest] {
                let ids = Vec::from_iter(ids.iter().copied().filter(|id| *id > newest.floor()));
                newest.add(self.runs_by_id(&ids, Lock::None)?);
            }
            if newest.floor() >= highest_older {
                return Ok(());
            }
            if pages.is_empty() {
                let Some(oldest) = oldest.take() else { return Ok(()) };
                kept = oldest.into();
                continue;
            }
            let from = pages.end.saturating_sub(at_once as u64).max(pages.start);
            let read = history::read_pages(self.txn, id, category, from..pages.end)?;
            highest_older =
                read.iter().map(|page| page.highest_older).fold(highest_older, RunId::min);
            kept = read.into_iter().flat_map(|page| page.runs).collect();
            (pages.end, at_once) = (from, at_once.saturating_mul(2).min(4_096.max(at_once)));
        }
    }
}

/// The newest runs so far that a filter accepts, newest first.
struct Newest<'a> {
    runs: Vec<Run>,
    filter: &'a Filter,
}

impl Newest<'_> {
    fn add(&mut self, found: Vec<StoredRun>) {
        let runs = found.into_iter().map(|found| found.run);
        self.runs.extend(runs.filter(|run| self.filter.accepts(run) && !run.is_orphan));
        self.runs.sort_by_key(|run| Reverse(run.id));
        self.runs.truncate(self.filter.limit);
    }

    /// A run needs a higher id than this to be among them.
    fn floor(&self) -> RunId {
        if self.runs.len() < self.filter.limit {
            0
        } else {
            self.runs.last().map_or(RunId::MAX, |run| run.id)
        }
    }
}
