//! Changes that a caller makes in a transaction of its own. They are checked and prepared at the
//! call, and carried out by whichever process first sees them committed.

use foldhash::HashSet;

use super::added::{self, INSTEAD_OF_REMOVING, IsServed};
use super::{Control, runs};
use crate::definition::{Declaration, Declarer, Due, Given, OneOff};
use crate::error::{Error, Result};
use crate::policy::define::{self, Rival};
use crate::policy::manage;
use crate::repository::codec::{self, Request};
use crate::repository::find::Find;
use crate::repository::routes::{Route, Routes};
use crate::repository::session::Session;
use crate::repository::{self, Batch, CHUNK, requests};
use crate::run::Record;
use crate::store::{Access, Lock, Sequence};

/// What the caller is to insert, and what its call returns.
#[derive(Default)]
pub struct Prepared {
    /// Of the store's database, if it is on a server.
    pub identity: String,
    /// Each schedule's name, and its request.
    pub rows: Vec<(Option<String>, String)>,
    pub runs: Vec<Record>,
    /// The error for a removal of a schedule that the store does not have yet.
    pub unknown: Option<Error>,
}

impl Control {
    pub fn prepare_enqueue(&self, one_offs: &[OneOff]) -> Result<Prepared> {
        self.prepare(|batch, prepared| {
            let keys = Vec::from_iter(one_offs.iter().map(repository::runs::unique_key));
            let mut kept = runs::kept(batch, &keys)?;
            let ids = batch.txn.new_ids(Sequence::Runs, one_offs.len())?;
            for ((one_off, key), id) in one_offs.iter().zip(keys).zip(ids) {
                if let Some(kept) = key.as_ref().and_then(|key| kept.get(key)) {
                    prepared.runs.push(kept.clone());
                    continue;
                }
                let schedule = manage::enqueue(id, one_off, &mut batch.cx);
                let record = schedule.record(schedule.runs[0].clone());
                let (due, promised) =
                    (Due::At(record.run.scheduled_at), Some((id, record.run.key_seed)));
                let request = Request::Enqueue(OneOff { due, promised, ..one_off.clone() });
                prepared.rows.push((None, codec::encode_request(request)));
                kept.extend(key.map(|key| (key, record.clone())));
                prepared.runs.push(record);
            }
            Ok(())
        })
    }

    pub fn prepare_add(&self, declarations: &[Declaration]) -> Result<Prepared> {
        added::refuse_repeats(declarations)?;
        self.prepare(|batch, prepared| {
            check_additions(batch, declarations, &|batch, route| self.is_served(batch, route))?;
            let row = |it: &Declaration| {
                (Some(it.name.to_string()), codec::encode_request(Request::Add(it.clone())))
            };
            prepared.rows.extend(declarations.iter().map(row));
            Ok(())
        })
    }

    pub fn prepare_update(
        &self,
        name: &str,
        changes: &Given,
        declarer: &Declarer,
    ) -> Result<Prepared> {
        self.prepare(|batch, prepared| {
            let new = added::changed(batch, name, changes, declarer, Lock::None)?;
            batch.clear();
            check_additions(batch, std::slice::from_ref(&new), &|_, _| Ok(false))?;
            let options = changes.0.iter().map(|(option, _)| option.clone()).collect();
            let request = codec::encode_request(Request::Update(new, options));
            prepared.rows.push((Some(name.into()), request));
            Ok(())
        })
    }

    pub fn prepare_remove(&self, name: &str) -> Result<Prepared> {
        self.prepare(|batch, prepared| {
            match added::added(batch, name, Lock::None, INSTEAD_OF_REMOVING) {
                Err(unknown @ Error::UnknownSchedule(_)) => prepared.unknown = Some(unknown),
                Err(error) if batch.unreadable.named(name).is_none() => return Err(error),
                _ => {}
            }
            prepared
                .rows
                .push((Some(name.into()), codec::encode_request(Request::Remove(name.into()))));
            Ok(())
        })
    }

    fn prepare(
        &self,
        work: impl FnOnce(&mut Batch<'_>, &mut Prepared) -> Result<()>,
    ) -> Result<Prepared> {
        let is_remote = self.session().store.is_remote();
        self.write(|batch| {
            let identity = if is_remote { requests::identity(batch.txn)? } else { String::new() };
            let mut prepared = Prepared { identity, ..Prepared::default() };
            work(batch, &mut prepared).map(|()| prepared)
        })
    }

    /// Carries out prepared requests at once, for a caller that only imitates a transaction.
    pub fn carry_out(&self, rows: &[String]) -> Result<()> {
        let mut definitions = Default::default();
        let all = rows
            .iter()
            .map(|row| codec::decode_request(row, &mut definitions).map_err(Error::Invalid));
        let all = all.collect::<Result<Vec<_>>>()?;
        self.commit(|batch| {
            all.iter().try_for_each(|it| carry_out(batch, std::slice::from_ref(it)))
        })
    }
}

/// Carries out the oldest of the committed requests, and returns whether there may be more. Without
/// `wait`, it leaves them to any process that is at it already.
pub(crate) fn carry_out_waiting(session: &mut Session, wait: bool) -> Result<bool> {
    session.with(Access::Write, |batch| {
        if !batch.txn.lock("requests", wait)? {
            return Ok(false);
        }
        let (mut ended, mut ids, mut readable) = (Vec::new(), Vec::new(), Vec::new());
        for (id, request) in batch.take_requests()? {
            match request {
                Ok(request) => {
                    ids.push(id);
                    readable.push(request);
                }
                Err(cause) => ended.push((id, Some(format!("it cannot be read: {cause}")))),
            }
        }
        let mut errors = Vec::new();
        while errors.len() < readable.len() {
            let alike = alike(&readable[errors.len()..]);
            // A refusal comes before any write. The others are then tried one by one.
            match carry_out(batch, alike) {
                Err(Error::Invalid(_)) => {
                    for one in alike.chunks(1) {
                        batch.clear();
                        errors.push(match carry_out(batch, one) {
                            Err(Error::Invalid(why)) => Some(why),
                            done => done.map(|()| None)?,
                        });
                    }
                    batch.clear();
                }
                done => errors.resize(errors.len() + done.map(|()| alike.len())?, None),
            }
        }
        ended.extend(ids.into_iter().zip(errors));
        batch.end_requests(&ended)?;
        Ok(ended.len() == CHUNK)
    })
}

/// The first requests, as far as they can be carried out together.
fn alike(requests: &[Request]) -> &[Request] {
    let mut names = HashSet::default();
    let fits = |request: &&Request| match (&requests[0], *request) {
        (Request::Enqueue(_), Request::Enqueue(_)) => true,
        (Request::Add(_), Request::Add(it)) => {
            it.renamed_from.is_none() && names.insert(it.name.clone())
        }
        _ => false,
    };
    &requests[..requests.iter().take_while(fits).count().max(1)]
}

/// They must be `alike`.
fn carry_out(batch: &mut Batch<'_>, requests: &[Request]) -> Result<()> {
    let (mut one_offs, mut declarations) = (Vec::new(), Vec::new());
    for request in requests.iter().cloned() {
        match request {
            Request::Enqueue(one_off) => one_offs.push(one_off),
            Request::Add(declaration) => declarations.push(declaration),
            Request::Update(it, options) => {
                let declarer = Declarer::new(it.definition.timing.zone, None, None);
                let changes = it.given().only(&options);
                match added::changed(batch, &it.name, &changes, &declarer, Lock::Wait) {
                    Err(Error::UnknownSchedule(why)) => return Err(Error::Invalid(why)),
                    new => declarations.push(new?),
                }
                batch.clear();
            }
            Request::Remove(name) => match added::remove(batch, &name) {
                Err(Error::UnknownSchedule(_)) => {}
                removed => removed?,
            },
        }
    }
    let is_served = |batch: &mut Batch<'_>, route: Route| {
        Ok(Routes::read(batch.txn)?.servers(route).next().is_some())
    };
    check_additions(batch, &declarations, &is_served)?;
    added::add(batch, &declarations, &is_served)?;
    runs::enqueue(batch, &one_offs)?;
    batch.save().map(drop)
}

/// Refuses what `add` would, without changing or locking anything.
fn check_additions(
    batch: &mut Batch<'_>,
    declarations: &[Declaration],
    is_served: IsServed<'_>,
) -> Result<()> {
    for chunk in declarations.chunks(CHUNK) {
        let names = chunk.iter().flat_map(|it| [Some(&*it.name), it.renamed_from.as_deref()]);
        let names = Vec::from_iter(names.flatten());
        for position in batch.load(Find::Names(&names), Lock::None)? {
            let (schedule, route) =
                (&batch.entries[position].schedule, batch.entries[position].route);
            if define::changes_kind(schedule, &chunk[0]) {
                let rival = Rival { is_served: is_served(batch, route)?, was_once_declared: false };
                define::check_change_of_kind(&batch.entries[position].schedule, rival)?;
            }
        }
        batch.clear();
        if let Some(row) = names.iter().find_map(|name| batch.unreadable.named(name)) {
            return Err(Error::Invalid(row.error().to_string()));
        }
    }
    batch.refuse_cycles(declarations.iter())
}
