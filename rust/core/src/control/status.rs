//! How schedules stand.

use std::sync::Arc;

use super::{Control, Presence};
use crate::counters::Counters;
use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::repository::find::{FAILING, Find, STUCK};
use crate::repository::totals::{self, Totals};
use crate::repository::{Batch, Entry};
use crate::run::Run;
use crate::store::Lock;
use crate::time::{Span, Time};

/// In bytes. No name is this long, and SQLite refuses a pattern that is much longer.
const LONGEST_SEARCH: usize = 10_000;

#[derive(Debug, Clone)]
pub struct Status {
    pub name: Arc<str>,
    pub definition: Arc<Definition>,
    pub args: Option<Arc<str>>,
    pub active: bool,
    pub paused: bool,
    /// With its jitter.
    pub next_fire: Option<Time>,
    pub pending: usize,
    pub running: usize,
    /// Running runs that were told to stop.
    pub stuck: usize,
    pub last_started: Option<Time>,
    pub last_finished: Option<Time>,
    pub last_success: Option<Time>,
    pub last_duration: Option<Span>,
    pub failures: u32,
    pub last_error: Option<Arc<str>>,
}

/// Some schedules, by name.
#[derive(Debug, Clone, Copy, Default)]
pub struct Page<'a> {
    pub prefix: &'a str,
    pub after: &'a str,
    /// Text that the name holds, in any letter case.
    pub search: &'a str,
    /// Only those that are failing or stuck.
    pub troubled: bool,
    pub limit: usize,
}

#[derive(Debug, Clone)]
pub struct Summary {
    pub counts: Totals,
    pub dormant: i64,
    pub processes: usize,
    pub counters: Counters,
}

impl Status {
    fn of(batch: &mut Batch<'_>, position: usize, presence: &Presence) -> Result<Status> {
        if batch.entries[position].schedule.state.stuck > 0 {
            batch.load_running(position)?;
        }
        let Entry { schedule, route, .. } = &*batch.entries[position];
        let (state, counts) = (&schedule.state, schedule.counts());
        let stuck = || schedule.runs.iter().filter_map(Run::stuck);
        Ok(Status {
            name: schedule.name.clone(),
            definition: schedule.definition.clone(),
            args: schedule.args.clone(),
            active: presence.serves(*route),
            paused: state.paused,
            next_fire: schedule.next().map(|plan| plan.due()),
            pending: counts.pending(),
            running: counts.running(),
            stuck: stuck().count(),
            last_started: state.last_claimed.max(state.last_started),
            last_finished: state.last_finished,
            last_success: state.last_success,
            last_duration: state.last_duration,
            failures: state.failures,
            last_error: stuck().next().map(Arc::from).or_else(|| state.last_error.clone()),
        })
    }
}

impl Control {
    pub fn status(&self, name: &str) -> Result<Status> {
        self.read(|batch| {
            let (position, presence) = (batch.named(name, Lock::None)?, self.presence(batch)?);
            Status::of(batch, position, &presence)
        })
    }

    pub fn statuses(&self, page: Page<'_>) -> Result<Vec<Status>> {
        let has_nul = [page.prefix, page.search].iter().any(|text| text.contains('\0'));
        if has_nul || page.search.len() > LONGEST_SEARCH {
            return Ok(Vec::new());
        }
        if page.after.contains('\0') {
            return Err(Error::Invalid("after must be the name of a schedule".into()));
        }
        let escaped = page
            .search
            .to_ascii_lowercase()
            .replace('!', "!!")
            .replace('%', "!%")
            .replace('_', "!_");
        let (pattern, before) = (format!("%{escaped}%"), format!("{}{}", page.prefix, char::MAX));
        let flags = page.troubled.then_some(FAILING | STUCK);
        self.read(|batch| {
            let presence = self.presence(batch)?;
            let (mut statuses, mut after) = (Vec::<Status>::new(), Arc::<str>::from(page.after));
            let mut unreadable = 0;
            loop {
                let limit = (page.limit - statuses.len()).min(crate::repository::CHUNK);
                let from = page.prefix.max(&after);
                let find = Find::Page {
                    from,
                    after: &after,
                    before: &before,
                    pattern: &pattern,
                    flags,
                    limit,
                };
                let found = batch.load(find, Lock::None)?;
                for position in &found {
                    statuses.push(Status::of(batch, *position, &presence)?);
                }
                batch.clear();
                // Rows that cannot be read were left out, and the next search passes over them.
                let met_unreadable =
                    std::mem::replace(&mut unreadable, batch.unreadable.iter().len()) < unreadable;
                if (found.is_empty() && !met_unreadable) || statuses.len() >= page.limit {
                    return Ok(statuses);
                }
                after = statuses.last().map_or(after, |last| last.name.clone());
            }
        })
    }

    /// The coming fires: the stored one with its jitter, then ticks whose jitter is not yet drawn.
    pub fn upcoming(&self, name: &str, count: usize) -> Result<(Arc<Definition>, Vec<Time>)> {
        self.read(|batch| {
            let position = batch.named(name, Lock::None)?;
            let schedule = &batch.entries[position].schedule;
            let end = schedule.definition.options.end.unwrap_or(Time::MAX);
            let fires = schedule.next().into_iter().flat_map(|plan| {
                let later = schedule.definition.timing.ticks_from(plan.tick).skip(1);
                [plan.due()].into_iter().chain(later.take_while(|tick| *tick <= end))
            });
            Ok((schedule.definition.clone(), fires.take(count).collect()))
        })
    }

    pub fn summary(&self) -> Result<Summary> {
        self.read(|batch| {
            let (presence, counts) = (self.presence(batch)?, totals::totals(batch.txn)?);
            let mut dormant = counts.schedules;
            for route in presence.routes.all().into_iter().filter(|route| presence.serves(*route)) {
                dormant -= totals::on_route(batch.txn, route)?;
            }
            let counters = totals::counters(batch.txn)?;
            Ok(Summary {
                counts,
                dormant: dormant.max(0),
                processes: presence.live().count(),
                counters,
            })
        })
    }
}
