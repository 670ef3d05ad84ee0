//! What is due at a time but is not work: expiry, deadlines, reminders and the ends of pauses.

use super::find::Find;
use super::routes::Routes;
use super::runs::Filter;
use super::{Batch, delete};
use crate::error::Result;
use crate::event::EventKind;
use crate::policy::{alerts, deadline, pause};
use crate::run::{RunId, RunState};
use crate::schedule::Owner;
use crate::store::{Lock, Param, Query, Verb, Write};

const SCHEDULES_AT_ONCE: usize = 100;

static SET_CHECK: Write =
    Write { verb: Verb::Update, table: "cron_run", keys: &["id"], columns: &["check_at"] };

impl Batch<'_> {
    /// Makes and saves a few milliseconds' worth of checks. Returns whether any were due.
    pub fn make_checks(&mut self) -> Result<bool> {
        let now = self.cx.now;
        // A schedule is locked before its runs, so this takes no lock.
        let sql =
            "SELECT schedule, id FROM cron_run WHERE check_at <= $1 ORDER BY check_at LIMIT 1000";
        let (mut one_offs, mut late) = (Vec::new(), Vec::new());
        self.txn.select(Query::new(sql, &[now.into()]), &mut |row| {
            match row.maybe_int(0)? {
                Some(schedule) => late.push((Owner::Schedule(schedule), row.int(1)?)),
                None => one_offs.push(row.int(1)?),
            }
            Ok(())
        })?;
        let sql = "SELECT id FROM cron_run WHERE id = ANY($1) AND check_at IS NOT NULL";
        let params = [Param::Ints(&one_offs)];
        let expired =
            delete::selected_runs(self.txn, Query::new(sql, &params).locking(Lock::Skip))?;

        self.load_runs(&late, Lock::Wait)?;
        let due = self.load(Find::ToCheck { by: now, limit: SCHEDULES_AT_ONCE }, Lock::Skip)?;
        let found = expired + late.len() + due.len() > 0;
        if !self.entries.is_empty() {
            let routes = Routes::read(self.txn)?;
            self.check_runs(&late, &routes)?;
            due.iter().try_for_each(|position| self.check_schedule(*position, &routes))?;
            self.trim_expired(&due)?;
        }
        // This also covers the rows that the batch cannot hold: finished and unreadable ones.
        let checked = late.iter().flat_map(|(_, id)| [(*id).into(), Param::Int(None)]);
        self.txn.write(&SET_CHECK, &Vec::from_iter(checked))?;
        self.save_runs()?;
        let found = self.empty_inbox()? || found;
        self.save().map(|_| found)
    }

    pub(super) fn is_dropped(&self, position: usize, routes: &Routes) -> bool {
        let route = self.entries[position].route;
        routes.is_superseded(route) && routes.servers(route).next().is_none()
    }

    fn check_runs(&mut self, late: &[(Owner, RunId)], routes: &Routes) -> Result<()> {
        // They are read again, since another worker may have checked them before the lock was had.
        let ids = Vec::from_iter(late.iter().map(|(_, id)| *id));
        for stored in self.runs_by_id(&ids, Lock::None)? {
            let Some(position) = self.position(stored.owner) else { continue };
            let is_dropped = self.is_dropped(position, routes);
            let (schedule, cx) = self.get(position);
            deadline::check_run(schedule, &stored.run, is_dropped, cx);
            if let Some(at) = schedule.find(stored.run.id) {
                schedule.runs[at].late_at = None;
            }
        }
        Ok(())
    }

    fn check_schedule(&mut self, position: usize, routes: &Routes) -> Result<()> {
        let is_dropped = self.is_dropped(position, routes);
        let (schedule, cx) = self.get(position);
        pause::expire(schedule, cx);
        deadline::check_next_tick(schedule, is_dropped, cx);
        let Some(kind) = alerts::take_reminder(schedule, is_dropped, cx.now) else { return Ok(()) };
        let failed = schedule.state.failing().map(|failing| failing.run);
        let mut run = self.runs_by_id(failed.as_slice(), Lock::None)?.pop().map(|it| it.run);
        if run.is_none() {
            let state = if kind == EventKind::Failed { RunState::Failed } else { RunState::Missed };
            let filter = Filter { states: vec![state], ..Filter::any(1) };
            run = self.newest_runs_of(position, &filter)?.pop();
        }
        let (schedule, cx) = self.get(position);
        run.inspect(|run| alerts::remind(schedule, kind, run, cx));
        Ok(())
    }
}
