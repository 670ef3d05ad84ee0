//! Stopping: nothing new starts, and what has started is seen through.

use super::attempt::Ending;
use super::{Engine, Phase};
use crate::error::Result;

impl Engine {
    pub(super) fn begin_drain(&mut self) {
        if self.phase == Phase::Running {
            let since = self.hub.clock.steady();
            self.phase = Phase::Draining { since, has_withdrawn: false };
            // The drain may have run out during the step that made the last claims.
            self.hub.held().drain_ends.get_or_insert(since);
        }
        self.hand_back();
        for attempt in self.hub.for_loop.take() {
            self.hub.finish(&attempt, Ending::NeverCalled);
        }
    }

    pub(super) fn has_nothing_left(&self) -> bool {
        self.hub.held().is_empty() && self.reports.is_empty() && !self.hub.has_news_for_engine()
    }

    /// A handler that outlasts the drain keeps the lease, and this loop, alive.
    pub(super) fn wind_down(&mut self) -> Result<()> {
        let Phase::Draining { since, has_withdrawn } = self.phase else { return Ok(()) };
        if self.has_nothing_left() {
            self.leave(true)?;
            self.phase = Phase::Stopped;
        } else if !has_withdrawn {
            self.leave(false)?;
            self.phase = Phase::Draining { since, has_withdrawn: true };
        }
        Ok(())
    }
}
