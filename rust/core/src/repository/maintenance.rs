//! The pause of the whole store. It holds one-offs, and the schedules that are stored meanwhile.

use super::codec;
use crate::error::Result;
use crate::note::{Asker, Pause};
use crate::store::{Lock, Param, Query, Txn, Verb, Write};
use crate::time::Time;

pub(super) static PUT: Write = Write {
    verb: Verb::Upsert,
    table: "cron_maintenance",
    keys: &["id"],
    columns: &["ends_at", "record"],
};

/// It is null without one, and `Time::MAX` for one with no end. It may be in the past.
pub(super) const ENDS_AT: &str = "(SELECT max(ends_at) FROM cron_maintenance)";

pub fn begin(txn: &mut dyn Txn, pause: &Pause) -> Result<()> {
    let mut record = Vec::new();
    codec::encode_pause(pause, &mut record);
    txn.announce();
    txn.write(&PUT, &[1_i64.into(), pause.until.unwrap_or(Time::MAX).into(), Param::Bytes(&record)])
}

pub fn end(txn: &mut dyn Txn) -> Result<()> {
    txn.announce();
    txn.number("DELETE FROM cron_maintenance", &[]).map(drop)
}

/// With a lock, it cannot end before the caller commits. A damaged note does not lift it.
pub fn current(txn: &mut dyn Txn, now: Time, lock: Lock) -> Result<Option<Pause>> {
    let (sql, params) =
        ("SELECT ends_at, record FROM cron_maintenance WHERE ends_at > $1", [now.into()]);
    let mut found = txn.collect(Query::new(sql, &params).locking(lock), |row| {
        let until = Some(Time(row.int(0)?)).filter(|end| *end < Time::MAX);
        let blank = || Pause { note: Asker::default().at(now), until };
        Ok(codec::decode_pause(row.bytes(1)?).unwrap_or_else(|_| blank()))
    })?;
    Ok(found.pop())
}

pub fn ends_at(txn: &mut dyn Txn) -> Result<Option<Time>> {
    Ok(txn.number(&["SELECT ", ENDS_AT].concat(), &[])?.map(Time))
}
