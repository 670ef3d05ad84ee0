//! How schedules stand.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Control;
use super::health::Report;
use super::survey::{Problem, Survey};
use crate::counters::Counters;
use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::note::{Pause, Pauses};
use crate::policy::trouble::{Kind, TOLERANCE};
use crate::repository::find::Find;
use crate::repository::totals::{self, Totals};
use crate::repository::{Batch, Entry, maintenance};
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
    pub pauses: Pauses,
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
    pub problems: Vec<Problem>,
}

/// Some schedules, by name.
#[derive(Debug, Clone, Copy, Default)]
pub struct Page<'a> {
    pub prefix: &'a str,
    pub after: &'a str,
    /// Text that the name holds, in any letter case.
    pub search: &'a str,
    pub troubled: bool,
    pub is_added: Option<bool>,
    pub limit: usize,
}

#[derive(Debug, Clone)]
pub struct Summary {
    pub counts: Totals,
    pub dormant: i64,
    pub failing: usize,
    /// How many problems there are of each kind.
    pub trouble: BTreeMap<Kind, usize>,
    pub processes: usize,
    pub counters: Counters,
    pub maintenance: Option<Pause>,
}

impl Status {
    /// The survey must have prepared it.
    fn of(batch: &Batch<'_>, position: usize, survey: &Survey) -> Status {
        let Entry { schedule, route, .. } = &*batch.entries[position];
        let (state, counts) = (&schedule.state, schedule.counts());
        let stuck = || schedule.runs.iter().filter_map(Run::stuck);
        let findings = survey.findings(batch, position).into_iter();
        Status {
            problems: findings.map(|finding| survey.problem(batch, position, finding)).collect(),
            name: schedule.name.clone(),
            definition: schedule.definition.clone(),
            args: schedule.args.clone(),
            active: survey.presence.serves(*route),
            paused: state.paused,
            pauses: state.pauses.as_deref().cloned().unwrap_or_default(),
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
        }
    }
}

impl Control {
    fn survey(&self, batch: &mut Batch<'_>) -> Result<Survey> {
        Ok(Survey::new(self.presence(batch)?, batch.cx.now, TOLERANCE))
    }

    pub fn status(&self, name: &str) -> Result<Status> {
        self.read(|batch| {
            let (position, survey) = (batch.named(name, Lock::None)?, self.survey(batch)?);
            survey.prepare(batch, &[position])?;
            Ok(Status::of(batch, position, &survey))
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
        self.read(|batch| {
            let survey = self.survey(batch)?;
            let (mut statuses, mut after) = (Vec::<Status>::new(), Arc::<str>::from(page.after));
            let mut unreadable = 0;
            loop {
                // Some suspects turn out to be in no trouble, so those are read generously.
                let wanted = (page.limit - statuses.len()).max(if page.troubled { 200 } else { 0 });
                let limit = wanted.min(crate::repository::CHUNK);
                let from = page.prefix.max(&after);
                let find = Find::Page {
                    from,
                    after: &after,
                    before: &before,
                    pattern: &pattern,
                    is_added: page.is_added,
                    suspects: page.troubled.then(|| survey.suspects()),
                    limit,
                };
                let found = batch.load(find, Lock::None)?;
                survey.prepare(batch, &found)?;
                let all = found.iter().map(|position| Status::of(batch, *position, &survey));
                statuses.extend(all.filter(|status| !page.troubled || !status.problems.is_empty()));
                after =
                    found.last().map_or(after, |last| batch.entries[*last].schedule.name.clone());
                batch.clear();
                // Rows that cannot be read were left out, and the next search passes over them.
                let met_unreadable =
                    std::mem::replace(&mut unreadable, batch.unreadable.iter().len()) < unreadable;
                if (found.is_empty() && !met_unreadable) || statuses.len() >= page.limit {
                    statuses.truncate(page.limit);
                    return Ok(statuses);
                }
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

    /// A stored schedule's definition.
    pub fn definition(&self, name: &str) -> Result<Arc<Definition>> {
        self.upcoming(name, 0).map(|(definition, _)| definition)
    }

    pub fn summary(&self) -> Result<Summary> {
        self.read(|batch| {
            let (survey, counts) = (self.survey(batch)?, totals::totals(batch.txn)?);
            let (presence, report) = (&survey.presence, Report::of(batch, &survey)?);
            let mut dormant = counts.schedules;
            for route in presence.routes.all().filter(|route| presence.serves(*route)) {
                dormant -= totals::on_route(batch.txn, route)?;
            }
            let counters = totals::counters(batch.txn)?;
            Ok(Summary {
                counts,
                dormant: dormant.max(0),
                failing: report.failing_schedules,
                trouble: report.counts,
                processes: presence.live().count(),
                counters,
                maintenance: maintenance::current(batch.txn, survey.now, Lock::None)?,
            })
        })
    }
}
