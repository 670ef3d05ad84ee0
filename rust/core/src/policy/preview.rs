//! What storing a declaration, and starting now, would do to one schedule.

use std::sync::Arc;

use strum::IntoStaticStr;

use super::define::{self, Occasion};
use super::fire::{FireContext, fire};
use super::{Context, FIRST_PROVISIONAL_ID};
use crate::definition::{Declaration, Definition};
use crate::run::{Run, RunState};
use crate::schedule::{Owner, Schedule};
use crate::time::Time;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Change {
    /// The start would fail.
    Refused,
    New,
    Changed,
    Dropped,
    Unchanged,
}

/// A schedule before or after the start.
#[derive(Debug, Clone)]
pub struct Side {
    pub name: Arc<str>,
    pub definition: Arc<Definition>,
    pub args: Option<Arc<str>>,
    pub next_fire: Option<Time>,
    pub paused: bool,
}

#[derive(Debug, Clone)]
pub struct Preview {
    pub change: Change,
    pub old: Option<Side>,
    pub new: Option<Side>,
    /// Ticks that are due, and would run at once.
    pub caught_up: u64,
    pub missed: u64,
    pub refusal: Option<String>,
}

impl Side {
    fn of(schedule: &Schedule) -> Side {
        Side {
            name: schedule.name.clone(),
            definition: schedule.definition.clone(),
            args: schedule.args.clone(),
            next_fire: schedule.next().map(|plan| plan.due()),
            paused: schedule.state.paused,
        }
    }

    fn declares_the_same(&self, other: &Side) -> bool {
        (&self.name, self.definition.stored(), &self.args)
            == (&other.name, other.definition.stored(), &other.args)
    }
}

impl Preview {
    pub fn dropped(stored: &Schedule) -> Preview {
        let (old, change) = (Some(Side::of(stored)), Change::Dropped);
        Preview { change, old, new: None, caught_up: 0, missed: 0, refusal: None }
    }

    pub fn refused(stored: &Schedule, why: String) -> Preview {
        Preview { change: Change::Refused, refusal: Some(why), ..Preview::dropped(stored) }
    }

    /// It applies the real rules, to a copy.
    pub fn of(stored: Option<&Schedule>, declaration: &Declaration, cx: &mut Context) -> Preview {
        let mut schedule = match stored.cloned() {
            Some(mut schedule) => {
                super::pause::expire(&mut schedule, cx);
                define::redefine(&mut schedule, declaration, Occasion::New, cx);
                schedule
            }
            None => define::create(Owner::Schedule(0), declaration, cx),
        };
        let context = FireContext { running_since: cx.now, has_timer: cx.has_timer };
        fire(&mut schedule, context, cx);
        let ticks = |state| {
            let is_wanted = |run: &&Run| run.id >= FIRST_PROVISIONAL_ID && run.state == state;
            schedule.runs.iter().filter(is_wanted).map(|run| run.count).sum()
        };
        let (old, new) = (stored.map(Side::of), Side::of(&schedule));
        Preview {
            change: match &old {
                None => Change::New,
                Some(old) if old.declares_the_same(&new) => Change::Unchanged,
                Some(_) => Change::Changed,
            },
            old,
            new: Some(new),
            caught_up: ticks(RunState::Pending),
            missed: ticks(RunState::Missed),
            refusal: None,
        }
    }
}
