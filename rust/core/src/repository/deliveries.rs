//! Stores the events and notices of a batch, in the transaction that caused them.

use std::collections::BTreeMap;

use super::routes::{self, Route};
use super::{Batch, codec, failures};
use crate::error::Result;
use crate::event::{Channel, Event};
use crate::policy::delivery::{self, Pace};
use crate::store::{Lock, Query, Sequence};
use crate::time::Time;

impl Batch<'_> {
    /// Adds a one-off for each event that has a listener, and puts the notices into the next
    /// message. Returns whether there is anything more to save.
    pub(super) fn add_deliveries(&mut self) -> Result<bool> {
        if self.cx.events.is_empty() && self.cx.notices.is_empty() {
            return Ok(false);
        }
        let (events, now) = (std::mem::take(&mut self.cx.events), self.cx.now);
        let mut notices = std::mem::take(&mut self.cx.notices);
        notices.extend(failures::note(self.txn, &events, now)?);

        let listened_to = routes::listened_to(self.txn, now)?;
        let is_heard =
            |channel: Channel| listened_to.contains(&Route::of_handler(&channel.handler()));
        let mut by_kind = BTreeMap::<_, Vec<_>>::new();
        events.into_iter().for_each(|event| by_kind.entry(event.kind).or_default().push(event));
        for (kind, events) in by_kind.into_iter().filter(|it| is_heard(Channel::Listeners(it.0))) {
            let payloads = events.into_iter().map(codec::encode_event).collect();
            self.add_to(Channel::Listeners(kind), payloads, now)?;
        }
        if !notices.is_empty() && is_heard(Channel::Messages) {
            self.add_notices(notices)?;
        }
        Ok(!listened_to.is_empty())
    }

    fn add_to(&mut self, channel: Channel, payloads: Vec<String>, at: Time) -> Result<()> {
        let definition = delivery::definition(channel);
        let ids = self.txn.new_ids(Sequence::Runs, payloads.len())?;
        for (id, payload) in ids.into_iter().zip(payloads) {
            self.insert(
                delivery::create(id, &definition, payload, at),
                Route::of_added(&definition),
            );
        }
        Ok(())
    }

    /// They join a message that has not been tried yet, or else begin the next one.
    fn add_notices(&mut self, notices: Vec<Event>) -> Result<()> {
        let sql = "SELECT message_at, message_step FROM cron_meta";
        let pace = self.txn.collect(Query::new(sql, &[]).locking(Lock::Wait), |row| {
            Ok(Pace { at: Time(row.int(0)?), step: row.int(1)? })
        })?;
        let sql = "SELECT id, args FROM cron_run \
                   WHERE route = $1 AND grp = '' AND ready IS NOT NULL AND attempt = 0";
        let params = [Route::of_handler(&Channel::Messages.handler()).into()];
        let waiting = self.txn.collect(Query::new(sql, &params).locking(Lock::Skip), |row| {
            Ok(Some(row.int(0)?).zip(codec::decode_digest(row.text(1)?).ok()))
        })?;

        let (id, digest) = waiting.into_iter().flatten().next_back().unzip();
        let mut digest = digest.unwrap_or_default();
        notices.into_iter().for_each(|notice| delivery::add_to_digest(&mut digest, notice));
        let payload = codec::encode_digest(digest);
        if let Some(id) = id {
            let sql = "UPDATE cron_run SET args = $2 WHERE id = $1";
            return self.txn.number(sql, &[id.into(), payload.as_str().into()]).map(drop);
        }
        let Pace { at, step } = pace.first().copied().unwrap_or_default().next(self.cx.now);
        let sql = "UPDATE cron_meta SET message_at = $1, message_step = $2";
        self.txn.number(sql, &[at.into(), step.into()])?;
        // "Recovered" should not overtake a "failed" that is about to be retried.
        let sql =
            "SELECT max(ready) FROM cron_run WHERE route = $1 AND grp = '' AND ready IS NOT NULL";
        let retry_at = self.txn.number(sql, &params)?.map_or(at, Time);
        self.add_to(Channel::Messages, vec![payload], delivery::after_retry(at, retry_at))
    }
}
