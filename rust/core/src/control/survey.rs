//! Asks the rules what trouble the schedules are in.

use super::Presence;
use crate::error::Result;
use crate::policy::trouble::{self, Finding, Kind, Staffing, View};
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
        Survey { presence, now, tolerance, served, dropped }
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
        batch.load_pending(waiting)
    }

    pub fn findings(&self, batch: &Batch<'_>, position: usize) -> Vec<Finding> {
        let entry = &batch.entries[position];
        let staffing = self.staffing(entry.route);
        trouble::of(&entry.schedule, View { now: self.now, tolerance: self.tolerance, staffing })
    }

    pub fn problem(&self, batch: &Batch<'_>, position: usize, finding: Finding) -> Problem {
        let (schedule, route) = (&batch.entries[position].schedule, batch.entries[position].route);
        let detail = finding.detail(schedule, self.staffing(route));
        Problem { kind: finding.kind(), schedule: Some(schedule.name.to_string()), detail }
    }
}
