//! Drives real engines through time that a test sets.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::attempt::Attempt;
use super::hub::Errand;
use super::{Engine, Handle};
use crate::clock::Dial;
use crate::definition::Isolation;
use crate::lock;
use crate::time::{Span, Time};

pub struct TestClock {
    pub dial: Arc<Dial>,
    engines: Mutex<Vec<Weak<Handle>>>,
}

impl TestClock {
    pub fn new(start: Time) -> TestClock {
        TestClock { dial: Arc::new(Dial::new(start)), engines: Mutex::default() }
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
        engines.iter_mut().flat_map(|(_, engine)| engine.as_mut()).for_each(Engine::refresh);

        let mut was_settled = false;
        while Instant::now() < give_up {
            let (now, mut next, mut busy) = (self.dial.get(), target, None);
            for (handle, slot) in &mut engines {
                if let Some(engine) = slot.as_mut() {
                    engine.catch_up_with(now, shared_store);
                }
                handle.turn(slot);
                match slot.as_ref().map(|engine| engine.settled_until(now)) {
                    Some(Some(until)) => next = next.min(until),
                    Some(None) => {
                        busy = Some((
                            &handle.remote.hub,
                            slot.as_ref().is_some_and(Engine::waits_for_others),
                        ))
                    }
                    None => {}
                }
            }
            match busy {
                Some((hub, true)) if !hub.inbox.spin(Duration::from_micros(200)) => {
                    hub.inbox.wait(Some(Duration::from_millis(2)));
                }
                Some(_) => {}
                // One engine's last step may have left work for another that had already settled.
                None if shared_store && !was_settled => {}
                None if now >= target => return true,
                None => self.dial.set(next),
            }
            was_settled = busy.is_none() && self.dial.get() == now;
        }
        false
    }
}

impl Engine {
    /// Wakes the handlers whose waits are over, and notices what others have written.
    fn catch_up_with(&mut self, now: Time, always_look: bool) {
        if always_look || self.session.store.changed().unwrap_or(true) {
            self.refresh();
        }
        for attempt in self
            .hub
            .held()
            .iter()
            .filter(|attempt| attempt.parked_until().is_some_and(|until| until <= now))
        {
            attempt.rouse();
            self.hub.errands.send(Errand::Rouse(attempt.key()));
        }
    }

    fn waits_for_others(&self) -> bool {
        self.next_event().is_none_or(|at| at > self.hub.clock.now())
    }

    /// If nothing more can happen at `now`, the next time at which something can.
    fn settled_until(&self, now: Time) -> Option<Time> {
        let mut until = self.next_event().unwrap_or(Time::MAX);
        let steady = self.hub.clock.steady();
        for attempt in self.hub.held().iter() {
            until = until.min(waits_until(attempt, steady)?);
        }
        (until > now && !self.hub.has_news_for_engine() && self.outage.retry_at().is_none())
            .then_some(until)
    }
}

/// Until when a handler is at rest, or `None` if it is to be waited for.
fn waits_until(attempt: &Attempt, steady: Time) -> Option<Time> {
    let (options, is_aborted) = (&attempt.definition.options, attempt.reason().is_some());
    // One that blocks on something else would never meet its timeout if it were waited for.
    let patience = Span::SECOND * if options.isolation == Isolation::Process { 6 } else { 2 };
    let is_blocked =
        (is_aborted || options.timeout.is_some()) && steady - attempt.prompted_at() > patience;
    attempt.parked_until().filter(|_| !is_aborted).or(is_blocked.then_some(Time::MAX))
}
