//! Which workers can run which schedules.
//!
//! Every schedule is on one *route*, and a worker serves a few routes. An added schedule's route is
//! its handler. A declared one's is the list of workers that declare it. So a worker finds its due
//! work with one index probe a route, however many schedules are dormant or belong to others.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;

use foldhash::HashMap;
use siphasher::sip::SipHasher13;

use crate::definition::Definition;
use crate::error::Result;
use crate::policy::delivery::LINGER;
use crate::policy::members::{self, Member, Move};
use crate::store::{Param, Query, Txn, Verb, Write};
use crate::time::Time;
use crate::worker::{Executor, WorkerId};

/// Bits of the `flags` column.
pub(super) const STANDBY: i64 = 1;
pub(super) const MUST_DECLARE: i64 = 2;
const DIED: i64 = 4;
pub(super) const SUPERSEDED: i64 = 8;

pub(super) static PUT: Write = Write {
    verb: Verb::Upsert,
    table: "cron_route",
    keys: &["worker", "route"],
    columns: &["executor", "left_at", "position", "flags"],
};
static DELETE: Write = Write { verb: Verb::Delete, columns: &[], ..PUT };

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Route(pub i64);

pub(super) fn executor_from(code: i64) -> Executor {
    Executor::from_repr(code as usize).unwrap_or(Executor::Thread)
}

impl Route {
    pub const NONE: Route = Route(0);

    pub fn of_handler(name: &str) -> Route {
        Route(SipHasher13::new().hash(name.as_bytes()) as i64 | 1)
    }

    pub fn of_added(definition: &Definition) -> Route {
        Route::of_handler(definition.options.handler.as_deref().unwrap_or_default())
    }

    fn of_members(members: &[Member]) -> Route {
        let mut hasher = SipHasher13::new();
        for Member { worker, executor, left_at, is_standby, .. } in members {
            hasher.write(&worker.to_le_bytes());
            hasher.write(&[*executor as u8, left_at.is_some().into(), (*is_standby).into()]);
        }
        Route(hasher.finish() as i64 & !1)
    }

    pub fn is_of_handler(self) -> bool {
        self.0 & 1 == 1
    }
}

impl From<Route> for Param<'_> {
    fn from(route: Route) -> Self {
        route.0.into()
    }
}

/// Each route's members in order, those that have left included.
type Table = BTreeMap<Route, Vec<Member>>;

pub struct Routes {
    table: Table,
    stored: Table,
    /// The answers of `reroute` so far.
    moves: HashMap<(Route, Move), Route>,
    /// Routes that schedules have left, and that may now be empty.
    vacated: BTreeSet<Route>,
}

impl Routes {
    pub fn read(txn: &mut dyn Txn) -> Result<Routes> {
        let sql =
            "SELECT route, worker, executor, left_at, flags FROM cron_route ORDER BY position";
        let mut table = Table::new();
        txn.select(Query::new(sql, &[]), &mut |row| {
            let flags = row.int(4)?;
            table.entry(Route(row.int(0)?)).or_default().push(Member {
                worker: row.int(1)?,
                executor: executor_from(row.int(2)?),
                left_at: row.time(3)?,
                is_standby: flags & STANDBY != 0,
                must_declare: flags & MUST_DECLARE != 0,
                has_died: flags & DIED != 0,
                is_superseded: flags & SUPERSEDED != 0,
            });
            Ok(())
        })?;
        let (moves, vacated) = Default::default();
        Ok(Routes { stored: table.clone(), table, moves, vacated })
    }

    /// Reads it in order to change it.
    pub fn lock(txn: &mut dyn Txn) -> Result<Routes> {
        txn.lock("registry", true)?;
        txn.announce();
        Routes::read(txn)
    }

    pub fn all(&self) -> impl Iterator<Item = Route> {
        self.table.keys().copied()
    }

    fn on(&self, route: Route) -> &[Member] {
        self.table.get(&route).map_or(&[], Vec::as_slice)
    }

    fn present(&self, route: Route) -> Vec<Member> {
        self.on(route).iter().filter(|member| member.left_at.is_none()).copied().collect()
    }

    /// Their leases may have run out.
    pub fn servers(&self, route: Route) -> impl Iterator<Item = WorkerId> {
        self.on(route).iter().filter(|member| member.serves()).map(|member| member.worker)
    }

    /// Whether `worker` declares the schedules of `route` under their present names.
    pub fn is_declared_by(&self, route: Route, worker: WorkerId) -> bool {
        let declares = |it: &Member| it.worker == worker && it.left_at.is_none() && !it.is_standby;
        !route.is_of_handler() && self.on(route).iter().any(declares)
    }

    /// Whether a deploy has left the route's schedules out on purpose, if nobody serves it.
    pub fn is_superseded(&self, route: Route) -> bool {
        !route.is_of_handler() && self.on(route).iter().any(|member| member.is_superseded)
    }

    /// For a route of declared schedules, when the last worker to have left it did so.
    pub fn last_left(&self, route: Route) -> Option<Time> {
        let left = self.on(route).iter().filter_map(|member| member.left_at).max();
        (!route.is_of_handler()).then(|| left.unwrap_or(Time::MIN))
    }

    pub fn serve_handler(&mut self, worker: WorkerId, handler: &str, executor: Executor) {
        let members = self.table.entry(Route::of_handler(handler)).or_default();
        members.retain(|member| member.worker != worker && member.left_at.is_none());
        members.push(Member::new(worker, executor));
    }

    pub fn leave_handler(&mut self, worker: WorkerId, handler: &str) {
        let members = self.table.entry(Route::of_handler(handler)).or_default();
        members.retain(|member| member.worker != worker);
    }

    /// The route for a schedule on `old` after `worker` has made this move.
    pub fn reroute(&mut self, old: Route, worker: WorkerId, how: Move, now: Time) -> Route {
        if let Some(new) = self.moves.get(&(old, how)) {
            return *new;
        }
        let new = members::after(self.present(old), worker, how, now).map_or(old, |mut members| {
            let new = Route::of_members(&members);
            for (member, already) in members.iter_mut().zip(self.on(new)) {
                member.must_declare |= already.must_declare;
            }
            self.table.insert(new, members);
            self.vacated.insert(old);
            new
        });
        self.moves.insert((old, how), new);
        new
    }

    /// Notes that schedules have left `route`, so that it goes too if it is now empty.
    pub fn vacate(&mut self, route: Route) {
        self.vacated.insert(route);
    }

    /// The routes whose schedules `worker` must declare again. It clears that duty.
    pub fn take_inherited(&mut self, worker: WorkerId) -> Vec<Route> {
        let mut inherited = Vec::new();
        for (route, members) in &mut self.table {
            let mut present =
                members.iter_mut().filter(|it| it.left_at.is_none()).rev().enumerate();
            if let Some((from_last, own)) = present.find(|(_, it)| it.worker == worker)
                && std::mem::take(&mut own.must_declare)
                && from_last == 0
            {
                inherited.push(*route);
            }
        }
        inherited
    }

    /// Workers that share a schedule count as one program. Whatever the others on the `shared`
    /// routes have, and `worker` has not, was left out on purpose. A listener counts as left out only
    /// if it went before `worker`, which `is_new`, came: not every process of a program need listen.
    pub fn supersede(&mut self, worker: WorkerId, shared: &BTreeSet<Route>, is_new: bool) {
        let others = shared.iter().flat_map(|route| self.on(*route)).map(|member| member.worker);
        let others = BTreeSet::from_iter(others);
        for members in self.table.values_mut().filter(|it| it.iter().all(|it| it.worker != worker))
        {
            for member in members.iter_mut().filter(|it| others.contains(&it.worker)) {
                let may_restart = member.left_at.is_none() || !is_new;
                member.is_superseded |= member.executor != Executor::Listener || !may_restart;
            }
        }
    }

    /// The routes of declared schedules that a new worker would take over, if it declared all theirs.
    pub fn of_the_same_program(mut self, shared: &BTreeSet<Route>) -> Vec<Route> {
        const NEWCOMER: WorkerId = -1;
        let already = BTreeSet::from_iter(self.all().filter(|route| self.is_superseded(*route)));
        match shared.is_empty() {
            true => self.supersede_stopped(),
            false => self.supersede(NEWCOMER, shared, true),
        }
        self.all().filter(|route| self.is_superseded(*route) && !already.contains(route)).collect()
    }

    /// For a worker that shares nothing with any other. It takes the place of programs that were
    /// stopped, but not of those that died.
    pub fn supersede_stopped(&mut self) {
        let has_stopped = |member: &Member| {
            member.left_at.is_some() && !member.has_died && member.executor != Executor::Listener
        };
        for members in self.table.values_mut().filter(|it| it.iter().all(has_stopped)) {
            members.iter_mut().for_each(|member| member.is_superseded = true);
        }
    }

    /// Ends what `worker` serves with the executors that `ends` accepts. A handler's route forgets
    /// it. The time is kept for declared schedules, for `prune`, and for a while for listeners.
    pub fn withdraw(
        &mut self,
        worker: WorkerId,
        at: Time,
        has_died: bool,
        ends: impl Fn(Executor) -> bool,
    ) {
        for route in Vec::from_iter(self.all()) {
            let heir =
                members::heir(&self.present(route), worker).filter(|_| !route.is_of_handler());
            self.table.entry(route).or_default().retain_mut(|member| {
                member.must_declare |= Some(member.worker) == heir;
                if member.worker == worker && member.left_at.is_none() && ends(member.executor) {
                    (member.left_at, member.has_died, member.must_declare) =
                        (Some(at), has_died, false);
                }
                let lingers = |left| member.executor == Executor::Listener && at - left < LINGER;
                !route.is_of_handler() || member.left_at.is_none_or(lingers)
            });
        }
    }

    /// Call it after the schedules are saved, since it drops the routes that they have emptied.
    pub fn save(mut self, txn: &mut dyn Txn) -> Result<()> {
        for route in self.vacated.iter().filter(|route| !route.is_of_handler()) {
            let any = "SELECT id FROM cron_schedule WHERE route = $1 LIMIT 1";
            if txn.number(any, &[(*route).into()])?.is_none() {
                self.table.remove(route);
            }
        }
        let (mut gone, mut changed) = (Vec::<Param<'_>>::new(), Vec::new());
        for (route, members) in &self.stored {
            let is_gone = |old: &&Member| self.on(*route).iter().all(|it| it.worker != old.worker);
            gone.extend(
                members
                    .iter()
                    .filter(is_gone)
                    .flat_map(|it| [Param::from(it.worker), (*route).into()]),
            );
        }
        for (route, members) in self.table.iter().filter(|it| self.stored.get(it.0) != Some(it.1)) {
            changed.extend(members.iter().enumerate().flat_map(|(at, it)| row_of(*route, at, it)));
        }
        txn.write(&DELETE, &gone)?;
        txn.write(&PUT, &changed)
    }
}

fn row_of(route: Route, position: usize, member: &Member) -> [Param<'static>; 6] {
    let flags = [
        (member.is_standby, STANDBY),
        (member.must_declare, MUST_DECLARE),
        (member.has_died, DIED),
        (member.is_superseded, SUPERSEDED),
    ];
    let flags: i64 = flags.iter().map(|(set, bit)| i64::from(*set) * bit).sum();
    let (worker, executor) = (member.worker, member.executor as i64);
    [
        worker.into(),
        route.into(),
        executor.into(),
        member.left_at.into(),
        position.into(),
        flags.into(),
    ]
}

/// The routes of the channels that have a listener, or have just had one.
pub(super) fn listened_to(txn: &mut dyn Txn, now: Time) -> Result<Vec<Route>> {
    let sql = format!(
        "SELECT route FROM cron_route WHERE executor = {} \
         AND (left_at IS NULL OR (left_at > $1 AND flags & {SUPERSEDED} = 0))",
        Executor::Listener as i64
    );
    txn.collect(Query::new(&sql, &[(now - LINGER).into()]), |row| row.int(0).map(Route))
}
