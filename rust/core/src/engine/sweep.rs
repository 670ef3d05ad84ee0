//! A request to run what is due, which is how work starts without a timer.

use std::sync::mpsc::Sender;

use foldhash::HashSet;

use super::attempt::{Attempt, Key};
use super::{Engine, Phase};
use crate::error::Result;
use crate::run::{Record, Run};
use crate::time::Time;

pub struct Sweep {
    /// It covers what was due by then.
    pub cutoff: Time,
    outstanding: HashSet<Key>,
    runs: Vec<Record>,
    reply: Option<Sender<Result<Vec<Record>>>>,
}

impl Sweep {
    pub fn new(cutoff: Time, reply: Option<Sender<Result<Vec<Record>>>>) -> Sweep {
        Sweep { cutoff, outstanding: HashSet::default(), runs: Vec::new(), reply }
    }

    pub fn started(&mut self, attempt: &Attempt) {
        if attempt.owed_since <= self.cutoff {
            self.outstanding.insert(attempt.key());
        }
    }

    /// `run` is `None` if the attempt came to nothing.
    pub fn settled(&mut self, attempt: &Attempt, run: Option<&Run>) {
        if self.outstanding.remove(&attempt.key()) && self.reply.is_some() {
            let (schedule, zone) = (&attempt.schedule, attempt.definition.timing.zone);
            self.runs.extend(run.map(|run| Record {
                schedule: schedule.clone(),
                zone,
                run: run.clone(),
            }));
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.outstanding.is_empty()
    }

    pub fn answer(self, result: Result<()>) {
        if let Some(reply) = self.reply {
            // The caller may have been interrupted, and gone.
            let _ = reply.send(result.map(|()| self.runs));
        }
    }
}

impl Engine {
    pub(super) fn answer_sweeps(&mut self) {
        for position in (0..self.sweeps.len()).rev() {
            let sweep = &self.sweeps[position];
            let goes_on = sweep.is_waiting()
                || (self.phase == Phase::Running && (self.is_stale || !self.membership.enrolled))
                || self.next_work().is_some_and(|at| at <= sweep.cutoff)
                || self.lacks_room_for(sweep.cutoff);
            if !goes_on {
                self.sweeps.remove(position).answer(Ok(()));
            }
        }
    }
}
