//! Names that code has declared, and that have since been pruned or added. A rollback may declare
//! them again, even over an added schedule.

use siphasher::sip::SipHasher13;

use crate::error::Result;
use crate::policy::define::ROLLBACK_WITHIN;
use crate::store::{Param, Txn, Verb, Write};
use crate::time::Time;

pub(super) static PUT: Write = Write {
    verb: Verb::Upsert,
    table: "cron_retired",
    keys: &["name_hash"],
    columns: &["retired_at"],
};

fn hash(name: &str) -> Param<'static> {
    (SipHasher13::new().hash(name.as_bytes()) as i64).into()
}

pub fn note(txn: &mut dyn Txn, name: &str, now: Time) -> Result<()> {
    txn.write(&PUT, &[hash(name), now.into()])
}

pub fn contains(txn: &mut dyn Txn, name: &str) -> Result<bool> {
    let sql = "SELECT retired_at FROM cron_retired WHERE name_hash = $1";
    Ok(txn.number(sql, &[hash(name)])?.is_some())
}

pub fn forget_old(txn: &mut dyn Txn, now: Time) -> Result<()> {
    let sql = "DELETE FROM cron_retired WHERE retired_at < $1";
    txn.number(sql, &[(now - ROLLBACK_WITHIN).into()]).map(drop)
}
