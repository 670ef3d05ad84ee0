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
    Stop,
}

#[derive(Clone)]
pub struct Remote {
    pub dispatcher: Arc<Dispatcher>,
    pub(super) worker: WorkerId,
    pub(super) declarations: Arc<Mutex<Declarations>>,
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
            declarations: Arc::new(Mutex::new(declarations)),
            requests: Arc::default(),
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
        let mut declarations = lock(&self.declarations);
        let mut unreadable = Vec::new();
        control.write(|batch| {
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
        declarations.extend(more.clone());
        self.send(Request::Unreadable(unreadable));
        self.look();
        Ok(())
    }

    pub fn retract(&self, control: &Control, name: &str) -> Result<()> {
        let mut declarations = lock(&self.declarations);
        control.write(|batch| declarations::retract(batch, self.worker, name))?;
        declarations.forget(name);
        self.look();
        Ok(())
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
