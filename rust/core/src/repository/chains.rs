//! Passes the ends of runs on to the schedules that follow them, in the same transaction.
//!
//! It never waits for a follower's lock, since two workers could then wait for each other. What is
//! for a follower that another worker holds goes into an inbox, which any worker empties.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::find::Find;
use super::routes::Routes;
use super::{Batch, CHUNK, codec};
use crate::definition::Declaration;
use crate::error::{Error, Result};
use crate::policy::chain::{self, Ending, Heard, JOIN_WITHIN};
use crate::policy::upstream;
use crate::schedule::{Owner, Schedule, ScheduleId};
use crate::store::{Lock, Param, Query, Txn, Verb, Write};
use crate::time::Time;

pub(super) static LINK: Write =
    Write { verb: Verb::Insert, table: "cron_link", keys: &["follower", "upstream"], columns: &[] };
static UNLINK: Write = Write { verb: Verb::Delete, keys: &["follower"], ..LINK };
pub(super) static POST: Write = Write {
    table: "cron_ending",
    keys: &["follower", "nonce"],
    columns: &["posted_at", "ending"],
    ..LINK
};
static UNPOST: Write = Write { table: "cron_ending", ..UNLINK };
pub(super) static JOIN: Write = Write {
    verb: Verb::Upsert,
    table: "cron_join",
    keys: &["follower", "tick"],
    columns: &["expires_at", "heard"],
};
static END_JOIN: Write = Write { verb: Verb::Delete, columns: &[], ..JOIN };
static END_JOINS: Write = Write { table: "cron_join", ..UNLINK };

/// A skip goes down this many links in one transaction, and then on through the inbox.
const DEEPEST: usize = 32;

type Mail = BTreeMap<ScheduleId, Vec<Ending>>;

impl Batch<'_> {
    /// The runs must be saved. It saves those that it adds.
    pub(super) fn pass_on_endings(&mut self) -> Result<()> {
        for depth in 0..=DEEPEST {
            let endings = self.cx.endings.as_mut().map(std::mem::take).unwrap_or_default();
            let mut mail = address(self.txn, endings)?;
            if mail.is_empty() {
                break;
            } else if depth < DEEPEST {
                self.deliver(&mut mail)?;
            }
            self.post(mail)?;
        }
        Ok(())
    }

    /// Delivers some of what is in the inbox, and returns whether there was any that it could.
    pub(super) fn empty_inbox(&mut self) -> Result<bool> {
        let readable = super::unreadable::except(&self.unreadable.schedules());
        let sql = format!(
            "SELECT id FROM cron_schedule WHERE id IN (SELECT follower FROM cron_ending) {readable} LIMIT 500"
        );
        let waiting =
            self.txn.collect(Query::new(&sql, &[]), |row| Ok((row.int(0)?, Vec::new())))?;
        let (count, mut mail) = (waiting.len(), Mail::from_iter(waiting));
        if count > 0 {
            self.deliver(&mut mail)?;
        }
        let sql = "DELETE FROM cron_join WHERE (follower, tick) IN \
                   (SELECT follower, tick FROM cron_join WHERE expires_at <= $1 LIMIT 1000) RETURNING tick";
        let expired = self.txn.number(sql, &[self.cx.now.into()])?;
        Ok(mail.len() < count || expired.is_some())
    }

    /// Takes out of `mail` all that is for the followers that can be locked.
    fn deliver(&mut self, mail: &mut Mail) -> Result<()> {
        let positions = self.load(Find::Ids(&Vec::from_iter(mail.keys().copied())), Lock::Skip)?;
        let ids = Vec::from_iter(
            positions.iter().filter_map(|at| self.entries[*at].schedule.id.schedule()),
        );
        let sql = "DELETE FROM cron_ending WHERE follower = ANY($1) RETURNING posted_at, follower, ending";
        let mut posted = self.txn.collect(Query::new(sql, &[Param::Ints(&ids)]), |row| {
            Ok((row.int(0)?, row.int(1)?, codec::decode_ending(row.text(2)?)))
        })?;
        posted.sort_by_key(|(at, ..)| *at);
        let mut endings =
            Vec::from_iter(posted.into_iter().filter_map(|(_, id, it)| Some((id, it?))));
        for id in ids {
            endings.extend(mail.remove(&id).into_iter().flatten().map(|ending| (id, ending)));
        }

        let (routes, mut joins) = (Routes::read(self.txn)?, self.joins(&endings)?);
        for (id, ending) in &endings {
            let Some(position) = self.position(Owner::Schedule(*id)) else { continue };
            let is_dropped = self.is_dropped(position, &routes);
            let ((follower, cx), mut alone) = (self.get(position), Heard::new());
            let heard = joins.get_mut(&(*id, ending.tick)).unwrap_or(&mut alone);
            chain::follow(follower, heard, ending, is_dropped, cx);
        }
        self.save_joins(&joins)?;
        self.save_runs()
    }

    /// What has been heard so far, for each of these endings that is for a follower of several.
    fn joins(
        &mut self,
        endings: &[(ScheduleId, Ending)],
    ) -> Result<BTreeMap<(ScheduleId, Time), Heard>> {
        let follows_several = |id: ScheduleId| {
            let schedule = self.position(Owner::Schedule(id)).map(|at| &self.entries[at].schedule);
            schedule.is_some_and(|it| it.definition.timing.rule.upstream().len() > 1)
        };
        let wanted = endings.iter().filter(|(id, _)| follows_several(*id));
        let mut joins = BTreeMap::from_iter(wanted.map(|(id, it)| ((*id, it.tick), Heard::new())));
        let keys =
            Vec::from_iter(joins.keys().flat_map(|(id, tick)| [Param::from(*id), (*tick).into()]));
        let sql = "SELECT follower, tick, heard FROM cron_join WHERE follower = $1 AND tick = $2";
        self.txn.select_each(sql, &Vec::from_iter(keys.chunks(2)), &mut |row| {
            let heard = codec::decode_heard(row.text(2)?).unwrap_or_default();
            joins.insert((row.int(0)?, Time(row.int(1)?)), heard);
            Ok(())
        })?;
        Ok(joins)
    }

    fn save_joins(&mut self, joins: &BTreeMap<(ScheduleId, Time), Heard>) -> Result<()> {
        let texts = Vec::from_iter(joins.values().map(codec::encode_heard));
        let (mut open, mut ended) = (Vec::<Param<'_>>::new(), Vec::<Param<'_>>::new());
        for (((id, tick), heard), text) in joins.iter().zip(&texts) {
            let row = [
                (*id).into(),
                (*tick).into(),
                (self.cx.now + JOIN_WITHIN).into(),
                text.as_str().into(),
            ];
            if heard.is_empty() { ended.extend(&row[..2]) } else { open.extend(row) }
        }
        self.txn.write(&END_JOIN, &ended)?;
        self.txn.write(&JOIN, &open)
    }

    fn post(&mut self, mail: Mail) -> Result<()> {
        let each = mail.iter().flat_map(|(id, endings)| endings.iter().map(move |it| (*id, it)));
        let rows = Vec::from_iter(each.map(|(id, ending)| (id, codec::encode_ending(ending))));
        // Their times keep them in order, and are all in the past.
        let times = (self.cx.now.0 - rows.len() as i64)..;
        let values = rows.iter().zip(times).flat_map(|((id, text), at)| {
            [(*id).into(), self.cx.rng.i64(0..).into(), at.into(), text.as_str().into()]
        });
        let values = Vec::from_iter(values);
        self.moved_keys |= !rows.is_empty();
        self.txn.write(&POST, &values)
    }

    /// Loads all that these schedules follow, however indirectly, and gives the positions by name.
    pub fn load_upstream(&mut self, positions: &[usize]) -> Result<HashMap<Arc<str>, usize>> {
        let (mut found, mut asked) = (HashMap::default(), BTreeSet::new());
        let mut level = positions.to_vec();
        while !level.is_empty() {
            let rules = level.iter().map(|at| &self.entries[*at].schedule.definition.timing.rule);
            let names = rules.flat_map(|rule| rule.upstream().iter().cloned());
            let names = Vec::from_iter(names.filter(|name| asked.insert(name.clone())));
            level =
                self.load(Find::Names(&Vec::from_iter(names.iter().map(|it| &**it))), Lock::None)?;
            level.retain(|at| !self.entries[*at].schedule.state.removed);
            found.extend(level.iter().map(|at| (self.entries[*at].schedule.name.clone(), *at)));
        }
        Ok(found)
    }

    /// Call it once the declarations are saved.
    pub fn refuse_cycles<'d>(
        &mut self,
        declared: impl Iterator<Item = &'d Declaration>,
    ) -> Result<()> {
        let followers = declared.filter(|it| !it.definition.timing.rule.upstream().is_empty());
        let starts =
            Vec::from_iter(followers.map(|it| (&*it.name, it.definition.timing.rule.upstream())));
        let mut graph = HashMap::<Arc<str>, Vec<Arc<str>>>::default();
        graph.extend(starts.iter().map(|(name, upstream)| ((*name).into(), upstream.to_vec())));
        let mut level = BTreeSet::from_iter(graph.values().flatten().cloned());
        while !level.is_empty() {
            let names = Vec::from_iter(
                std::mem::take(&mut level).into_iter().filter(|it| !graph.contains_key(it)),
            );
            graph.extend(names.iter().map(|name| (name.clone(), Vec::new())));
            let sql = "SELECT name, upstream FROM cron_schedule JOIN cron_link ON follower = id WHERE name = ANY($1)";
            for names in names.chunks(CHUNK) {
                let names = Vec::from_iter(names.iter().map(|name| &**name));
                self.txn.select(Query::new(sql, &[Param::Texts(&names)]), &mut |row| {
                    graph.entry(row.text(0)?.into()).or_default().push(row.text(1)?.into());
                    level.insert(row.text(1)?.into());
                    Ok(())
                })?;
            }
        }
        let upstream = |name: &str| graph.get(name).map_or(&[][..], Vec::as_slice);
        let cycle = upstream::find_cycle(starts.iter().map(|(name, _)| *name), upstream);
        cycle.map_or(Ok(()), |cycle| Err(Error::Invalid(upstream::refuse_cycle(&cycle))))
    }
}

/// Sorts endings by the schedules that follow them.
fn address(txn: &mut dyn Txn, mut endings: Vec<Ending>) -> Result<Mail> {
    // A restart reaches a follower by every path that leads there.
    let mut restarts = BTreeSet::new();
    endings.retain(|it| !it.is_restart || restarts.insert((it.schedule.clone(), it.tick)));
    let names = Vec::from_iter(BTreeSet::from_iter(endings.iter().map(|it| &*it.schedule)));
    let mut followers = HashMap::<String, Vec<ScheduleId>>::default();
    if !names.is_empty() {
        let sql = "SELECT upstream, follower FROM cron_link WHERE upstream = ANY($1)";
        txn.select(Query::new(sql, &[Param::Texts(&names)]), &mut |row| {
            followers.entry(row.text(0)?.into()).or_default().push(row.int(1)?);
            Ok(())
        })?;
    }
    let mut mail = Mail::new();
    for ending in endings {
        for id in followers.get(&*ending.schedule).into_iter().flatten() {
            mail.entry(*id).or_default().push(ending.clone());
        }
    }
    Ok(mail)
}

/// Stores what these schedules now follow.
pub(super) fn relink(txn: &mut dyn Txn, schedules: &[(ScheduleId, &Schedule)]) -> Result<()> {
    txn.write(&UNLINK, &Vec::from_iter(schedules.iter().map(|(id, _)| Param::from(*id))))?;
    let links = schedules.iter().flat_map(|(id, schedule)| {
        let names = schedule.definition.timing.rule.upstream().iter();
        names.flat_map(|name| [Param::from(*id), Param::from(&**name)])
    });
    txn.write(&LINK, &Vec::from_iter(links))
}

/// For schedules that are being deleted.
pub(super) fn forget(txn: &mut dyn Txn, ids: &[Param<'_>]) -> Result<()> {
    [&UNLINK, &UNPOST, &END_JOINS].into_iter().try_for_each(|write| txn.write(write, ids))
}

/// The names of the schedules that follow this one.
pub fn followers_of(txn: &mut dyn Txn, name: &str) -> Result<Vec<Arc<str>>> {
    let sql = "SELECT name FROM cron_schedule JOIN cron_link ON follower = id WHERE upstream = $1 ORDER BY name";
    txn.collect(Query::new(sql, &[name.into()]), |row| Ok(row.text(0)?.into()))
}
