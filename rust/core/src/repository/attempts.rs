//! The records of attempts, and their output.

use super::codec;
use crate::error::Result;
use crate::run::{AttemptRecord, ClaimId, Run};
use crate::store::{Param, Query, Txn, Verb, Write};

pub(super) static PUT: Write = Write {
    verb: Verb::Upsert,
    table: "cron_attempt",
    keys: &["run", "token"],
    columns: &["record"],
};
pub(super) static PUT_OUTPUT: Write = Write { table: "cron_output", columns: &["output"], ..PUT };

/// A run that retries for ever keeps this many of its first attempts, and of its latest.
const FIRST_KEPT: u32 = 10;
const LATEST_KEPT: u32 = 990;

pub(super) fn save(txn: &mut dyn Txn, attempts: &[AttemptRecord]) -> Result<()> {
    let records = Vec::from_iter(attempts.iter().map(|attempt| {
        let mut record = Vec::new();
        codec::encode_attempt(attempt, &mut record);
        record
    }));
    let rows = attempts.iter().zip(&records).flat_map(|(attempt, record)| {
        [attempt.claim.0.into(), i64::from(attempt.claim.1).into(), Param::Bytes(record)]
    });
    txn.write(&PUT, &Vec::from_iter(rows))?;

    let claims = attempts.iter().map(|attempt| attempt.claim);
    let middles = claims.filter(|(_, token)| *token > FIRST_KEPT + LATEST_KEPT);
    let middles = middles.map(|(run, token)| [run.into(), i64::from(token - LATEST_KEPT).into()]);
    let middles: Vec<[Param<'_>; 2]> = middles.collect();
    for table in [PUT.table, PUT_OUTPUT.table].into_iter().filter(|_| !middles.is_empty()) {
        let sql =
            format!("DELETE FROM {table} WHERE run = $1 AND token > {FIRST_KEPT} AND token <= $2");
        txn.select_each(
            &sql,
            &Vec::from_iter(middles.iter().map(|row| &row[..])),
            &mut |_| Ok(()),
        )?;
    }
    Ok(())
}

/// Each text replaces what its attempt had.
pub fn save_output(txn: &mut dyn Txn, outputs: &[(ClaimId, String)]) -> Result<()> {
    let rows = outputs.iter().flat_map(|((run, token), text)| {
        [(*run).into(), i64::from(*token).into(), text.as_str().into()]
    });
    txn.write(&PUT_OUTPUT, &Vec::from_iter(rows))
}

/// Oldest first. A record that cannot be read is left out.
pub fn of_run(txn: &mut dyn Txn, run: &Run) -> Result<Vec<AttemptRecord>> {
    let mut attempts = Vec::new();
    if run.has_details {
        let sql = "SELECT token, record FROM cron_attempt WHERE run = $1 ORDER BY token";
        txn.select(Query::new(sql, &[run.id.into()]), &mut |row| {
            let claim = (run.id, row.int(0)? as u32);
            attempts.extend(row.bytes(1).ok().and_then(|it| codec::decode_attempt(claim, it).ok()));
            Ok(())
        })?;
    }
    attempts.extend(run.own_attempt());
    Ok(attempts)
}

/// The output of each of these attempts at one run, which are in order.
pub fn outputs(txn: &mut dyn Txn, attempts: &[AttemptRecord]) -> Result<Vec<String>> {
    let mut outputs = vec![String::new(); attempts.len()];
    if let Some((run, first)) = attempts.first().map(|attempt| attempt.claim) {
        let sql = "SELECT token, output FROM cron_output WHERE run = $1 AND token >= $2";
        txn.select(Query::new(sql, &[run.into(), i64::from(first).into()]), &mut |row| {
            if let Ok(at) = attempts.binary_search_by_key(&(row.int(0)? as u32), |it| it.claim.1) {
                outputs[at] = row.text(1)?.into();
            }
            Ok(())
        })?;
    }
    Ok(outputs)
}
