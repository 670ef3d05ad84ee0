//! The last one-off of each handler to have failed for good. It outlasts the run itself.

use std::collections::BTreeMap;

use super::routes::Route;
use crate::error::Result;
use crate::event::{Event, EventKind};
use crate::policy::alerts;
use crate::policy::trouble::LAPSES_AFTER;
use crate::run::{Cause, RunId};
use crate::store::{Lock, Query, Txn, Verb, Write};
use crate::text::last_line;
use crate::time::Time;

pub(super) static PUT: Write = Write {
    verb: Verb::Upsert,
    table: "cron_failure",
    keys: &["route"],
    columns: &["handler", "run", "failed_at", "error", "quiet_at"],
};

pub struct Failure {
    pub handler: String,
    pub run: RunId,
    pub error: String,
}

/// Records the one-offs among `events`, and returns those that a message is to tell of.
pub(super) fn note(txn: &mut dyn Txn, events: &[Event], now: Time) -> Result<Vec<Event>> {
    let mut by_handler = BTreeMap::<&str, Vec<&Event>>::new();
    for event in events.iter().filter(|it| it.kind == EventKind::Failed) {
        if event.record.run.cause == Cause::Enqueued {
            by_handler.entry(&event.record.schedule).or_default().push(event);
        }
    }
    let mut notices = Vec::new();
    for (handler, events) in by_handler {
        let (route, run) =
            (Route::of_handler(handler).into(), &events[events.len() - 1].record.run);
        let (sql, params) = ("SELECT quiet_at FROM cron_failure WHERE route = $1", [route]);
        let stored =
            txn.collect(Query::new(sql, &params).locking(Lock::Wait), |row| row.time(0))?;
        let mut quiet_at = stored.first().copied().flatten();
        notices.extend(
            events.iter().filter(|_| alerts::may_tell(&mut quiet_at, now)).copied().cloned(),
        );
        let error = last_line(run.error.as_deref().unwrap_or_default());
        let row = [route, handler.into(), run.id.into(), now.into(), error.into(), quiet_at.into()];
        txn.write(&PUT, &row)?;
    }
    Ok(notices)
}

/// Those that are still trouble.
pub fn recent(txn: &mut dyn Txn, now: Time) -> Result<Vec<Failure>> {
    let sql = "SELECT handler, run, error FROM cron_failure WHERE failed_at > $1 ORDER BY handler";
    txn.collect(Query::new(sql, &[(now - LAPSES_AFTER).into()]), |row| {
        Ok(Failure { handler: row.text(0)?.into(), run: row.int(1)?, error: row.text(2)?.into() })
    })
}

pub fn forget_old(txn: &mut dyn Txn, now: Time) -> Result<()> {
    let sql = "DELETE FROM cron_failure WHERE failed_at <= $1";
    txn.number(sql, &[(now - LAPSES_AFTER).into()]).map(drop)
}
