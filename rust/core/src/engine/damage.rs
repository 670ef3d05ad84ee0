//! Reports the rows that this worker cannot read, and notices when they are mended or removed.

use std::sync::Arc;

use super::Remote;
use crate::error::Result;
use crate::policy::{Level, Log};
use crate::repository::session::Session;
use crate::repository::unreadable::UnreadableRows;
use crate::repository::workers;
use crate::store::Access;
use crate::time::{Span, Time};

/// One more than `health` names.
const MOST_REPORTED: usize = 21;

pub struct DamageWatch {
    remote: Remote,
    reported: UnreadableRows,
    /// By the steady clock.
    recheck_at: Time,
}

impl DamageWatch {
    pub fn new(remote: Remote) -> DamageWatch {
        DamageWatch { remote, reported: UnreadableRows::default(), recheck_at: Time::MIN }
    }

    /// Reads the unreadable rows again. The more there are, the less often it does.
    pub fn recheck(&mut self, session: &mut Session) -> Result<()> {
        let (count, steady) = (session.unreadable.iter().len() as i64, session.clock.steady());
        if count > 0 && steady >= self.recheck_at {
            self.recheck_at = steady + Span::MILLISECOND * (count - 1);
            session.with(Access::Read, |batch| batch.recheck_unreadable())?;
        }
        Ok(())
    }

    /// Returns whether anything has changed since the last call.
    pub fn report(&mut self, session: &mut Session) -> Result<bool> {
        if session.unreadable == self.reported {
            return Ok(false);
        }
        // Another thread may be storing a declaration. The next turn tries again.
        let Ok(declarations) = self.remote.declarations.try_lock() else { return Ok(false) };
        let mended = self.reported.iter().filter(|row| session.unreadable.get(row.row).is_none());
        let mended = Vec::from_iter(mended.filter_map(|row| row.name.as_deref().map(Arc::from)));
        let (worker, mended) =
            (self.remote.worker, declarations.only(&mended.into_iter().collect()));
        session.with(Access::Write, |batch| {
            if !mended.declared.is_empty() {
                mended.publish(batch, worker, true)?;
            }
            let rows = Vec::from_iter(batch.unreadable.iter().take(MOST_REPORTED));
            workers::report_unreadable(batch.txn, worker, &rows)
        })?;
        let new = session.unreadable.iter().filter(|row| self.reported.get(row.row).is_none());
        session.logs.extend(new.map(|row| Log { level: Level::Error, message: row.message() }));
        self.reported = session.unreadable.clone();
        Ok(true)
    }
}
