//! One simulated process: a real engine, with handlers that only take time.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use zenzip_core::dispatch::attempt::Attempt;
use zenzip_core::dispatch::pool::Arrival;
use zenzip_core::engine::{Engine, Remote};
use zenzip_core::lock;
use zenzip_core::policy::abort::Ending;
use zenzip_core::time::{Span, Time};
use zenzip_core::worker::Executor;

use crate::audit::Audit;
use crate::faults::Faults;
use crate::schedules::Recipe;

pub struct Handler {
    pub attempt: Arc<Attempt>,
    /// Its place in the audit's list of executions.
    execution: usize,
    pub started: Time,
    ends: Time,
    heeds_abort: bool,
}

/// Times here are by the steady clock.
pub struct Process {
    pub engine: Engine,
    pub remote: Remote,
    pub faults: Arc<Mutex<Faults>>,
    pub threads: usize,
    pub declared: Vec<Recipe>,
    /// Deliveries, and when their listeners return.
    pub listeners: Vec<(Time, Arc<Attempt>)>,
    pub handlers: Vec<Handler>,
    pub wakes: Time,
    pub stalled_until: Time,
    /// The last time that something happened which may cost it its lease.
    pub troubled: Time,
    pub has_stopped: bool,
}

impl Process {
    pub fn next_event(&self) -> Time {
        self.handlers
            .iter()
            .map(|handler| handler.ends)
            .chain(self.listeners.iter().map(|(ends, _)| *ends))
            .fold(self.wakes, Time::min)
            .max(self.stalled_until)
    }

    pub fn is_gone(&self) -> bool {
        self.has_stopped || lock(&self.faults).has_crashed
    }

    /// Ends the handlers whose time is up, turns the engine, and starts what it hands over.
    pub fn act(&mut self, now: Time, is_calm: bool, rng: &mut Rng, audit: &mut Audit) {
        let dispatcher = self.remote.dispatcher.clone();
        for handler in self.handlers.extract_if(.., |handler| handler.ends <= now) {
            let raises = !is_calm && rng.u8(..4) == 0;
            audit.ended(handler.execution, raises);
            let ending = if raises {
                Ending::Raised(format!("execution {}", handler.execution))
            } else {
                Ending::Returned(Some(format!("execution {}", handler.execution)))
            };
            dispatcher.finish(&handler.attempt, ending);
        }

        for (_, delivery) in self.listeners.extract_if(.., |(ends, _)| *ends <= now) {
            audit.heard(&delivery);
            dispatcher.finish(&delivery, Ending::Returned(None));
        }

        let sleep = self.engine.turn().expect("no injected fault is a lasting one");
        self.has_stopped = sleep.is_none();
        self.wakes = now + sleep.unwrap_or_default();
        if std::mem::take(&mut lock(&self.faults).has_failed) {
            self.troubled = now;
        }
        dispatcher.host_requests.take();
        audit.read_logs(dispatcher.logs.take());
        if self.is_gone() {
            return;
        }
        if let Some(wait) = dispatcher.opens_in(dispatcher.clock.now()) {
            self.wakes = self.wakes.min(now + wait);
            return;
        }

        let delay = |rng: &mut Rng| Span::millis(if is_calm { 1 } else { rng.i64(0..700) });
        self.listeners
            .extend(dispatcher.take_deliveries().into_iter().map(|it| (now + delay(rng), it)));

        let busy = self
            .handlers
            .iter()
            .filter(|handler| handler.attempt.executor == Executor::Thread)
            .count();
        let on_threads = std::iter::from_fn(|| dispatcher.take_for_thread(Arrival::FromHandler))
            .take(self.threads - busy);
        for attempt in Vec::from_iter(on_threads).into_iter().chain(dispatcher.take_for_loop()) {
            let millis = match rng.u8(..10) {
                _ if is_calm => 1,
                0..6 => rng.i64(0..10),
                6..9 => rng.i64(100..2_500),
                _ => rng.i64(2_500..9_000),
            };
            let execution = audit.started(&attempt, dispatcher.clock.now());
            assert!(
                self.handlers.iter().all(|other| other.attempt.run.id != attempt.run.id),
                "run {} is doubled",
                attempt.run.id
            );
            dispatcher.write(&attempt, &format!("execution {execution}"));
            self.handlers.push(Handler {
                attempt,
                execution,
                started: now,
                ends: now + Span::millis(millis),
                heeds_abort: rng.bool(),
            });
        }
        for handler in self
            .handlers
            .iter_mut()
            .filter(|handler| handler.heeds_abort && handler.attempt.observe().is_some())
        {
            handler.ends = now;
        }
        if dispatcher.has_events() {
            self.wakes = now;
        }
    }
}
