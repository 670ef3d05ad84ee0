//! Drives real engines through time that a test sets.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::{Engine, Handle};
use crate::clock::ManualTime;
use crate::definition::Isolation;
use crate::dispatch::HostRequest;
use crate::dispatch::attempt::Attempt;
use crate::lock;
use crate::time::{Span, Time};
use crate::worker::Executor;

pub struct TestClock {
    pub manual: Arc<ManualTime>,
    engines: Mutex<Vec<Weak<Handle>>>,
}

impl TestClock {
    pub fn new(start: Time) -> TestClock {
        TestClock { manual: Arc::new(ManualTime::new(start)), engines: Mutex::default() }
    }

    pub fn attach(&self, handle: &Arc<Handle>) {
        let mut engines = lock(&self.engines);
        engines.retain(|engine| engine.strong_count() > 0);
        engines.push(Arc::downgrade(handle));
    }

    /// Moves to `target` through every due instant in order, settling at each. Returns false if
    /// `budget` of real time ran out first, so that the caller can look for signals and call again.
    pub fn advance(&self, target: Time, budget: Duration) -> bool {
        let give_up = Instant::now() + budget;
        let handles = Vec::from_iter(lock(&self.engines).iter().filter_map(Weak::upgrade));
        // Holding an engine keeps its own thread from turning it, and saves waking that thread.
        let mut engines =
            Vec::from_iter(handles.iter().map(|handle| (handle, lock(&handle.engine))));
        engines.retain(|(_, engine)| engine.is_some());
        let shared_store = engines.len() > 1;
        engines
            .iter_mut()
            .flat_map(|(_, engine)| engine.as_mut())
            .for_each(|it| it.scheduler.refresh());

        let mut was_settled = false;
        while Instant::now() < give_up {
            let (now, mut next, mut busy) = (self.manual.get(), target, None);
            for (handle, slot) in &mut engines {
                if let Some(engine) = slot.as_mut() {
                    catch_up(engine, now, shared_store);
                }
                handle.turn(slot);
                match slot.as_ref().map(|engine| settled_until(engine, now)) {
                    Some(Some(until)) => next = next.min(until),
                    Some(None) => {
                        busy = Some((
                            &handle.remote.dispatcher,
                            slot.as_ref().is_some_and(waits_for_handlers),
                        ))
                    }
                    None => {}
                }
            }
            match busy {
                Some((dispatcher, true)) if !dispatcher.events.spin(Duration::from_micros(200)) => {
                    dispatcher.events.wait(Some(Duration::from_millis(2)));
                }
                Some(_) => {}
                // One engine's last step may have left work for another that had already settled.
                None if shared_store && !was_settled => {}
                None if now >= target => return true,
                None => self.manual.set(next),
            }
            was_settled = busy.is_none() && self.manual.get() == now;
        }
        false
    }
}

/// Wakes the handlers whose waits are over, and notices what others have written.
fn catch_up(engine: &mut Engine, now: Time, always_look: bool) {
    if always_look || engine.session.store.changed().unwrap_or(true) {
        engine.scheduler.refresh();
    }
    let dispatcher = &engine.dispatcher;
    for attempt in dispatcher.active().iter() {
        if attempt.parked_until().is_some_and(|until| until <= now) {
            attempt.wake();
            dispatcher.host_requests.send(HostRequest::WakeSleeper(attempt.claim_id()));
        }
    }
}

fn waits_for_handlers(engine: &Engine) -> bool {
    engine.next_event().is_none_or(|at| at > engine.dispatcher.clock.now())
}

/// If nothing more can happen at `now`, the next time at which something can.
fn settled_until(engine: &Engine, now: Time) -> Option<Time> {
    let (mut until, dispatcher) = (engine.next_event().unwrap_or(Time::MAX), &engine.dispatcher);
    let steady = dispatcher.clock.steady();
    for attempt in dispatcher.active().iter() {
        until = until.min(waits_until(attempt, steady)?);
    }
    let is_busy = dispatcher.has_events() || dispatcher.awaits_heartbeat();
    (until > now && !is_busy && engine.outage.retry_at().is_none()).then_some(until)
}

/// Until when a handler is at rest, or `None` if it is to be waited for.
fn waits_until(attempt: &Attempt, steady: Time) -> Option<Time> {
    let (options, is_aborted) = (&attempt.definition.options, attempt.reason().is_some());
    // A handler that blocks elsewhere would stop the clock, and so never reach its timeout.
    let patience = Span::SECOND * if options.isolation == Isolation::Process { 6 } else { 2 };
    let may_block = options.timeout.is_some() || attempt.executor == Executor::Listener;
    let is_blocked = (is_aborted || may_block) && steady - attempt.active_at() > patience;
    attempt.parked_until().filter(|_| !is_aborted).or(is_blocked.then_some(Time::MAX))
}
