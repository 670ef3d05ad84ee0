//! Reaches an engine from any thread, without waiting for it.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};

use super::declarations::{self, Declarations};
use super::run_due::RunDueRequest;
use crate::control::Control;
use crate::dispatch::Dispatcher;
use crate::error::Result;
use crate::event::Channel;
use crate::lock;
use crate::repository::routes::Routes;
use crate::repository::unreadable::Unreadable;
use crate::repository::workers;
use crate::run::Record;
use crate::store::Lock;
use crate::time::Span;
use crate::worker::WorkerId;

pub(super) enum Request {
    /// The store has changed.
    Look,
    RunDue(RunDueRequest),
    /// Schedules that it now declares, and that cannot be read.
    Unreadable(Vec<Unreadable>),
    RunAtStart(Vec<Arc<str>>),
    Stop,
}

#[derive(Clone)]
pub struct Remote {
    pub dispatcher: Arc<Dispatcher>,
    pub(super) worker: WorkerId,
    pub(super) declarations: Arc<Mutex<Declarations>>,
    /// What this process has found wrong with its own sources of schedules.
    pub(super) complaint: Arc<Mutex<Option<String>>>,
    /// Until when, by the steady clock, its last good turn counts as proof that it is scheduling.
    pub(super) is_well_until: Arc<AtomicI64>,
    requests: Arc<Mutex<Vec<Request>>>,
    /// When the last nudge went through, by the real clock and by the test clock.
    nudged: Arc<[AtomicI64; 2]>,
}

impl Remote {
    pub(super) fn new(
        worker: WorkerId,
        dispatcher: Arc<Dispatcher>,
        declarations: Declarations,
    ) -> Remote {
        Remote {
            dispatcher,
            worker,
            requests: Arc::new(Mutex::new(vec![Request::RunAtStart(declarations.at_start())])),
            declarations: Arc::new(Mutex::new(declarations)),
            complaint: Arc::default(),
            is_well_until: Arc::new(AtomicI64::new(i64::MIN)),
            nudged: Arc::new([const { AtomicI64::new(i64::MIN) }; 2]),
        }
    }

    fn send(&self, request: Request) {
        lock(&self.requests).push(request);
        self.dispatcher.wake_engine();
    }

    pub(super) fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut lock(&self.requests))
    }

    /// Says that the store has changed.
    pub fn look(&self) {
        self.send(Request::Look);
    }

    /// Causes one check a second at most, by the real clock or by the test clock.
    pub fn nudge(&self) {
        let clock = &self.dispatcher.clock;
        let now = [clock.steady().0, if clock.is_manual() { clock.elapsed().0 } else { i64::MIN }];
        let pairs = now.iter().zip(&*self.nudged);
        let is_allowed = pairs
            .clone()
            .any(|(now, last)| now.saturating_sub(last.load(Relaxed)) >= Span::SECOND.0);
        if is_allowed && !self.has_ended() {
            pairs.for_each(|(now, last)| last.store(*now, Relaxed));
            self.send(Request::RunDue(RunDueRequest::new(clock.now(), None)));
        }
    }

    pub fn has_ended(&self) -> bool {
        self.dispatcher.logs.is_closed()
    }

    /// Whether the engine has got through a turn within the length of a lease.
    pub fn is_scheduling(&self) -> bool {
        !self.has_ended() && self.dispatcher.clock.steady().0 < self.is_well_until.load(Relaxed)
    }

    /// The answer comes when all that is due now has had one attempt.
    pub fn run_due(&self) -> Receiver<Result<Vec<Record>>> {
        let (reply, answer) = channel();
        self.send(Request::RunDue(RunDueRequest::new(self.dispatcher.clock.now(), Some(reply))));
        answer
    }

    /// A later call can only shorten the drain.
    pub fn stop(&self, drain: Span) {
        let deadline = self.dispatcher.clock.steady() + drain;
        let mut active = self.dispatcher.active();
        active.drain_ends = Some(active.drain_ends.map_or(deadline, |ends| ends.min(deadline)));
        self.send(Request::Stop);
    }

    /// Serves more schedules and handlers, all or nothing.
    pub fn declare(&self, control: &Control, more: &Declarations) -> Result<()> {
        self.change(control, &[], more, |_| {})?;
        self.send(Request::RunAtStart(more.at_start()));
        Ok(())
    }

    /// Gives up the `dropped` schedules, and serves `more` in place of any with the same names.
    pub fn replace(&self, control: &Control, dropped: &[&str], more: &Declarations) -> Result<()> {
        let replaced = more.declared.iter().map(|(declaration, _)| &*declaration.name);
        let names = replaced.chain(dropped.iter().copied()).collect();
        self.change(control, dropped, more, |declarations| declarations.forget(&names))
    }

    fn change(
        &self,
        control: &Control,
        dropped: &[&str],
        more: &Declarations,
        make_way: impl FnOnce(&mut Declarations),
    ) -> Result<()> {
        let mut declarations = lock(&self.declarations);
        let mut unreadable = Vec::new();
        control.write(|batch| {
            if !dropped.is_empty() {
                declarations::retract(batch, self.worker, dropped)?;
            }
            more.publish(batch, self.worker, true)?;
            unreadable = batch.unreadable.iter().cloned().collect();
            // An evicted worker must not keep routes. It publishes them when it registers again.
            if workers::lease_until(batch.txn, self.worker, Lock::Keep)?.is_none() {
                let mut routes = Routes::lock(batch.txn)?;
                routes.withdraw(self.worker, batch.cx.now, true, |_| true);
                routes.save(batch.txn)?;
            }
            Ok(())
        })?;
        make_way(&mut declarations);
        declarations.extend(more.clone());
        self.send(Request::Unreadable(unreadable));
        self.look();
        Ok(())
    }

    /// Reports trouble to `health` in every process, for as long as this one lives.
    pub fn complain(&self, control: &Control, complaint: Option<String>) -> Result<()> {
        *lock(&self.complaint) = complaint.clone();
        control.write(|batch| workers::complain(batch.txn, self.worker, complaint.as_deref()))
    }

    pub fn stop_listening(&self, control: &Control, channel: Channel) -> Result<()> {
        let (mut declarations, handler) = (lock(&self.declarations), channel.handler());
        control.write(|batch| {
            let mut routes = Routes::lock(batch.txn)?;
            routes.leave_handler(self.worker, &handler);
            routes.save(batch.txn)
        })?;
        declarations.handlers.remove(&handler);
        self.look();
        Ok(())
    }
}
