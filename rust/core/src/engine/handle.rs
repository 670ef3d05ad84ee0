//! An engine on its own thread.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, OnceLock};

use super::{Engine, Remote};
use crate::error::{Error, Result};
use crate::policy::Level;
use crate::policy::abort::Reason;
use crate::store::WorkerLock;
use crate::time::Span;
use crate::{lock, os};

pub struct Handle {
    pub remote: Remote,
    /// `None` once it has ended, and closed its store.
    pub(super) engine: Mutex<Option<Engine>>,
    failure: OnceLock<String>,
    /// A failed engine's, since its handlers may still be at work.
    kept_lock: OnceLock<Option<WorkerLock>>,
}

impl Handle {
    pub fn spawn(engine: Engine) -> Result<Arc<Handle>> {
        let handle = Arc::new(Handle {
            remote: engine.remote(),
            engine: Mutex::new(Some(engine)),
            failure: OnceLock::new(),
            kept_lock: OnceLock::new(),
        });
        let own = handle.clone();
        let run = move || {
            os::sharpen_timers();
            let turn = || own.turn(&mut lock(&own.engine));
            while let Some(sleep) = turn() {
                if sleep > Span::ZERO {
                    own.remote.dispatcher.events.wait(Some(sleep.to_std()));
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
        let (engine, dispatcher) = (slot.as_mut()?, &self.remote.dispatcher);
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
            dispatcher.log(Level::Critical, message.clone());
            dispatcher.active().abort_all(dispatcher, Reason::LeaseLost);
            // The lease is left to run out, since handlers may still be at work.
            self.kept_lock.get_or_init(|| engine.membership.lock.take());
            let _ =
                catch_unwind(AssertUnwindSafe(|| engine.membership.withdraw(&mut engine.session)));
        }
        *slot = None;
        dispatcher.close();
        None
    }
}
