//! A request to run what is due, which is how work starts without a timer.

use std::sync::mpsc::Sender;

use foldhash::HashSet;

use crate::dispatch::attempt::Attempt;
use crate::error::Result;
use crate::run::ClaimId;
use crate::run::{Record, Run};
use crate::time::Time;

pub struct RunDueRequest {
    /// It covers what was due by then.
    pub cutoff: Time,
    outstanding: HashSet<ClaimId>,
    runs: Vec<Record>,
    reply: Option<Sender<Result<Vec<Record>>>>,
}

impl RunDueRequest {
    pub fn new(cutoff: Time, reply: Option<Sender<Result<Vec<Record>>>>) -> RunDueRequest {
        RunDueRequest { cutoff, outstanding: HashSet::default(), runs: Vec::new(), reply }
    }

    pub fn started(&mut self, attempt: &Attempt) {
        if attempt.owed_since <= self.cutoff {
            self.outstanding.insert(attempt.claim_id());
        }
    }

    /// `run` is `None` if the attempt came to nothing.
    pub fn settled(&mut self, attempt: &Attempt, run: Option<&Run>) {
        if self.outstanding.remove(&attempt.claim_id()) && self.reply.is_some() {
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
