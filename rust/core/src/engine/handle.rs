//! An engine on its own thread, and the ways to talk to it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex, OnceLock};

use super::Engine;
use super::attempt::Reason;
use super::hub::{Hub, Message};
use super::roster::{self, Roster};
use super::sweep::Sweep;
use crate::control::Control;
use crate::error::{Error, Result};
use crate::job::WorkerId;
use crate::ledger::registry;
use crate::policy::Level;
use crate::run::Record;
use crate::store::Lock;
use crate::time::Span;
use crate::{lock, os};

/// Reaches an engine from any thread, without waiting for it.
#[derive(Clone)]
pub struct Remote {
    pub hub: Arc<Hub>,
    roster: Arc<Mutex<Roster>>,
    worker: WorkerId,
    /// When the last nudge went through, by each of those clocks.
    nudged: Arc<[AtomicI64; 2]>,
}

impl Engine {
    pub fn remote(&self) -> Remote {
        let nudged = Arc::new([const { AtomicI64::new(i64::MIN) }; 2]);
        Remote { hub: self.hub.clone(), roster: self.roster.clone(), worker: self.worker, nudged }
    }
}

impl Remote {
    /// Says that the store has changed.
    pub fn look(&self) {
        self.hub.inbox.send(Message::Look);
    }

    /// Causes one check a second at most, by the real clock or by the test clock.
    pub fn nudge(&self) {
        let clock = &self.hub.clock;
        let now = [clock.steady().0, if clock.is_manual() { clock.elapsed().0 } else { i64::MIN }];
        let pairs = now.iter().zip(&*self.nudged);
        let is_allowed = pairs
            .clone()
            .any(|(now, last)| now.saturating_sub(last.load(Relaxed)) >= Span::SECOND.0);
        if is_allowed && !self.has_ended() {
            pairs.for_each(|(now, last)| last.store(*now, Relaxed));
            self.hub.inbox.send(Message::Sweep(Sweep::new(clock.now(), None)));
        }
    }

    pub fn has_ended(&self) -> bool {
        self.hub.logs.is_closed()
    }

    /// The answer comes when all that is due now has had one attempt.
    pub fn run_due(&self) -> Receiver<Result<Vec<Record>>> {
        let (reply, answer) = channel();
        self.hub.inbox.send(Message::Sweep(Sweep::new(self.hub.clock.now(), Some(reply))));
        answer
    }

    /// A later call can only shorten the drain.
    pub fn stop(&self, drain: Span) {
        let (deadline, mut held) = (self.hub.clock.steady() + drain, self.hub.held());
        held.drain_ends = Some(held.drain_ends.map_or(deadline, |ends| ends.min(deadline)));
        self.hub.inbox.send(Message::Stop);
    }

    /// Serves more schedules and handlers, all or nothing.
    pub fn declare(&self, control: &Control, more: &Roster) -> Result<()> {
        let mut roster = lock(&self.roster);
        control.write(|ledger| {
            more.publish(ledger, self.worker, true)?;
            // Routes for a worker that is struck off would outlive it; it will rejoin with these.
            if registry::hold(ledger.txn, self.worker, Lock::Keep)?.is_none() {
                let mut registry = registry::Registry::lock(ledger.txn)?;
                registry.withdraw(self.worker, ledger.cx.now);
                registry.save(ledger.txn)?;
            }
            Ok(())
        })?;
        roster.extend(more.clone());
        self.look();
        Ok(())
    }

    pub fn retract(&self, control: &Control, name: &str) -> Result<()> {
        let mut roster = lock(&self.roster);
        control.write(|ledger| roster::retract(ledger, self.worker, name))?;
        roster.forget(name);
        self.look();
        Ok(())
    }
}

pub struct Handle {
    pub remote: Remote,
    /// `None` once it has ended, and closed its store.
    pub(super) engine: Mutex<Option<Engine>>,
    failure: OnceLock<String>,
}

impl Handle {
    pub fn spawn(engine: Engine) -> Result<Arc<Handle>> {
        let handle = Arc::new(Handle {
            remote: engine.remote(),
            engine: Mutex::new(Some(engine)),
            failure: OnceLock::new(),
        });
        let own = handle.clone();
        let run = move || {
            os::sharpen_timers();
            let turn = || own.turn(&mut lock(&own.engine));
            while let Some(sleep) = turn() {
                if sleep > Span::ZERO {
                    own.remote.hub.inbox.wait(Some(sleep.to_std()));
                }
            }
        };
        let spawned = std::thread::Builder::new().name("zenzip-engine".into()).spawn(run);
        spawned.map(|_| handle).map_err(|error| {
            Error::Unavailable(format!("the scheduler's thread cannot start: {error}"))
        })
    }

    /// Why the engine ended, unless it was asked to.
    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    /// One turn. Neither an error nor a panic in it is ever silent.
    pub(super) fn turn(&self, slot: &mut Option<Engine>) -> Option<Span> {
        let (engine, hub) = (slot.as_mut()?, &self.remote.hub);
        let failure = match catch_unwind(AssertUnwindSafe(|| engine.turn())) {
            Ok(Ok(Some(sleep))) => return Some(sleep),
            Ok(Ok(None)) => None,
            Ok(Err(error)) => Some(error.to_string()),
            Err(panic) => {
                let text = panic
                    .downcast_ref::<String>()
                    .map(String::as_str)
                    .or(panic.downcast_ref::<&str>().copied());
                Some(format!(
                    "it panicked, which is a bug in zenzip: {}",
                    text.unwrap_or("no message")
                ))
            }
        };
        if let Some(cause) = failure {
            let message =
                self.failure.get_or_init(|| format!("the scheduler has stopped: {cause}"));
            hub.log(Level::Critical, message.clone());
            hub.held().abort_all(hub, Reason::LeaseLost);
            // The lease is left to run out, since handlers may still be at work.
            let _ = catch_unwind(AssertUnwindSafe(|| engine.leave(false)));
        }
        *slot = None;
        hub.close();
        None
    }
}
