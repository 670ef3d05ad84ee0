//! Has the host ping the app's monitor once a minute. It comes from the engine, so it stops with it.

use crate::dispatch::Dispatcher;
use crate::time::{Span, Time};

const EVERY: Span = Span::MINUTE;

/// When the next one is due, if the app has a monitor.
pub struct Heartbeat(Option<Time>);

impl Heartbeat {
    pub fn new(has_monitor: bool) -> Heartbeat {
        Heartbeat(has_monitor.then_some(Time::MIN))
    }

    pub fn next(&self) -> Option<Time> {
        self.0
    }

    pub fn beat(&mut self, dispatcher: &Dispatcher) {
        let Some(due) = self.0 else { return };
        let now = dispatcher.clock.now();
        // It is over a minute ahead only if the clock has been set back.
        if due <= now || due > now + EVERY {
            self.0 = Some(now + EVERY);
            dispatcher.ask_for_heartbeat();
        }
    }
}
