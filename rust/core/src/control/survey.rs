//! Asks the rules what trouble the schedules are in.

use std::cell::RefCell;

use foldhash::HashMap;

use super::Presence;
use crate::error::Result;
use crate::policy::trouble::{self, Finding, Kind, Staffing, View};
use crate::policy::upstream::{self, Fault};
use crate::repository::Batch;
use crate::repository::find::Suspects;
use crate::repository::routes::Route;
use crate::text::quoted;
use crate::time::{Span, Time};

#[derive(Debug, Clone)]
pub struct Problem {
    pub kind: Kind,
    pub schedule: Option<String>,
    /// What is wrong and what to do, to follow the schedule's name if there is one.
    pub detail: String,
}

pub(super) struct Survey {
    pub presence: Presence,
    pub now: Time,
    pub tolerance: Span,
    served: Vec<Route>,
    dropped: Vec<Route>,
    /// Of the schedules that were last prepared, by position.
    upstream_faults: RefCell<HashMap<usize, Fault>>,
}

impl Problem {
    pub fn sentence(&self) -> String {
        match &self.schedule {
            Some(name) => format!("schedule {} {}", quoted(name), self.detail),
            None => self.detail.clone(),
        }
    }
}

impl Survey {
    pub fn new(presence: Presence, now: Time, tolerance: Span) -> Survey {
        let with = |staffing| {
            presence.routes.all().filter(|it| presence.staffing(*it) == staffing).collect()
        };
        let (served, dropped) = (with(Staffing::Served), with(Staffing::Dropped));
        Survey { presence, now, tolerance, served, dropped, upstream_faults: RefCell::default() }
    }

    pub fn suspects(&self) -> Suspects<'_> {
        let (served, dropped) = (&self.served, &self.dropped);
        Suspects { now: self.now, overdue_by: self.now - self.tolerance, served, dropped }
    }

    fn staffing(&self, route: Route) -> Staffing {
        match [&self.served, &self.dropped].map(|routes| routes.binary_search(&route).is_ok()) {
            [true, _] => Staffing::Served,
            [_, true] => Staffing::Dropped,
            _ => Staffing::Unserved,
        }
    }

    /// Loads the runs that the rules need in order to judge these schedules.
    pub fn prepare(&self, batch: &mut Batch<'_>, positions: &[usize]) -> Result<()> {
        let mut waiting = Vec::new();
        for position in positions.iter().copied() {
            let entry = &batch.entries[position];
            if entry.stored_ready().is_some_and(|at| at <= self.now - self.tolerance) {
                waiting.push(position);
            }
            if entry.schedule.state.stuck > 0 {
                batch.load_running(position)?;
            }
        }
        batch.load_pending(waiting)?;
        self.check_upstream(batch, positions)
    }

    fn check_upstream(&self, batch: &mut Batch<'_>, positions: &[usize]) -> Result<()> {
        let by_name = batch.load_upstream(positions)?;
        let view = |position: usize| {
            let entry = &batch.entries[position];
            (&entry.schedule, self.staffing(entry.route) == Staffing::Dropped)
        };
        let faults = positions.iter().filter_map(|position| {
            let (schedule, is_dropped) = view(*position);
            let follows = !schedule.definition.timing.rule.upstream().is_empty();
            let find = |name: &str| by_name.get(name).copied().map(view);
            (follows && !is_dropped && !schedule.state.paused).then_some(())?;
            Some((*position, upstream::fault(schedule, find, self.now)?))
        });
        self.upstream_faults.replace(faults.collect());
        Ok(())
    }

    pub fn findings(&self, batch: &Batch<'_>, position: usize) -> Vec<Finding> {
        let entry = &batch.entries[position];
        let staffing = self.staffing(entry.route);
        let view = View { now: self.now, tolerance: self.tolerance, staffing };
        let mut findings = trouble::of(&entry.schedule, view);
        findings
            .extend(self.upstream_faults.borrow().get(&position).copied().map(Finding::Upstream));
        findings
    }

    pub fn problem(&self, batch: &Batch<'_>, position: usize, finding: Finding) -> Problem {
        let (schedule, route) = (&batch.entries[position].schedule, batch.entries[position].route);
        let detail = finding.detail(schedule, self.staffing(route));
        Problem { kind: finding.kind(), schedule: Some(schedule.name.to_string()), detail }
    }
}
