//! A schedule with some of its runs: the unit that is locked, decided on and saved.

use std::collections::VecDeque;
use std::sync::Arc;

use strum::VariantArray;

use crate::definition::{Definition, Retention};
use crate::note::Pauses;
use crate::run::{Cause, Record, Run, RunId, RunState};
use crate::time::{Span, Time};
use crate::timing::tzdb::Version;

pub type ScheduleId = i64;

/// What a run belongs to, and so which row is locked in order to change it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Owner {
    Schedule(ScheduleId),
    /// A run with no schedule. To the rules it looks like a schedule that never fires, with that
    /// one run, but only the run is stored.
    OneOff(RunId),
}

#[derive(Debug, Clone)]
pub struct Schedule {
    pub id: Owner,
    pub name: Arc<str>,
    pub definition: Arc<Definition>,
    pub args: Option<Arc<str>>,
    pub state: State,
    /// The runs in view, by id: the first that wait in each lane, those that were asked for by id,
    /// and those that have just been created or finished.
    pub runs: Vec<Run>,
    /// How many unfinished runs are not in view.
    pub unloaded: Counts,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct State {
    /// The next tick. It is kept during a pause and past `end`, where it does not fire.
    pub plan: Option<Plan>,
    /// The latest tick that was used up.
    pub used: Option<Used>,
    pub paused: bool,
    /// A pause from format 1 has none.
    pub pauses: Option<Box<Pauses>>,
    /// A removed schedule stays, hidden, until its running runs have finished.
    pub removed: bool,
    /// The seed of its ticks' keys.
    pub key_seed: u64,
    /// The skipped row that further skips are added to.
    pub skips: Option<Skips>,
    /// `None` until a schedule or an app sets it.
    pub retention: Option<Retention>,
    /// By [`Category`].
    pub history: [History; Category::VARIANTS.len()],
    /// Running runs that were told to stop.
    pub stuck: u32,
    /// Set while a run is running.
    pub last_claimed: Option<Time>,
    pub last_started: Option<Time>,
    pub last_finished: Option<Time>,
    pub last_success: Option<Time>,
    pub last_duration: Option<Span>,
    pub failures: u32,
    pub last_error: Option<Arc<str>>,
    /// About as long as its longest recent success took.
    pub usual_duration: Span,
    /// `None` while all is well.
    pub trouble: Option<Box<Trouble>>,
    /// `None` for a schedule that has always had one definition.
    pub past: Option<Box<Past>>,
}

/// What has gone wrong and is not mended yet, and what people have been told of it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Trouble {
    pub failing: Option<Failing>,
    pub missed: Option<Missed>,
    /// The newest tick that is past its deadline.
    pub late: Option<Time>,
    /// A tick whose deadline has been dealt with although no process has fired it.
    pub unfired: Option<Time>,
    pub remind_at: Option<Time>,
    /// See `policy::alerts::may_tell`.
    pub quiet_at: Option<Time>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Failing {
    /// The latest run to fail, and its `scheduled_at`.
    pub run: RunId,
    pub tick: Time,
    /// Whether any run has failed for good. If not, one has only failed again and again.
    pub is_final: bool,
    pub was_told: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Missed {
    /// The ticks are in `first..end`.
    pub first: Time,
    pub end: Time,
    /// How many of them have not been made up.
    pub count: u64,
    /// Whether a run that was to make one up has failed.
    pub has_failed: bool,
}

/// What a schedule remembers of its earlier definitions, so that a deploy can be undone.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Past {
    /// Code that still declares this name means this schedule.
    pub name: Option<Arc<str>>,
    /// The plans that the latest changes of timing dropped, until a tick is used.
    pub dropped: Vec<Dropped>,
    /// Whether a new `start` has put off the next tick.
    pub is_postponed: bool,
    /// The latest times at which it has fired as a `once`, in order.
    pub fired_once: Vec<Time>,
    /// The added schedule whose place a declaration has taken.
    pub added: Option<Added>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Dropped {
    pub spec: String,
    pub start: Option<Time>,
    pub tick: Time,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Added {
    /// As it is stored.
    pub definition: String,
    pub args: Option<Arc<str>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Plan {
    pub tick: Time,
    pub jitter: Span,
    /// For cron in a zone: what the rules said, so that other rules can keep the civil time.
    pub basis: Option<Basis>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Basis {
    pub rules: Version,
    pub offset: i32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Used {
    pub tick: Time,
    pub at: Time,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Skips {
    pub run: RunId,
    pub first: Time,
    pub since: Time,
    pub count: u64,
}

/// Each kind of finished run has an allowance of its own. The numbers are codes in the store.
#[derive(Debug, Clone, Copy, PartialEq, Eq, VariantArray)]
pub enum Category {
    Successes = 0,
    OtherOutcomes = 1,
    /// Manual and backfill runs, however they ended.
    Requested = 2,
}

/// The finished runs of one category, as a queue in the order in which they finished.
///
/// Both ends are here, and the middle is in numbered pages of their own. That stands in for an
/// index of runs by schedule, which would cost every run a write to a different part of the file.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct History {
    pub oldest: VecDeque<Kept>,
    pub pages: std::ops::Range<u64>,
    pub newest: Vec<Kept>,
    /// No run outside `newest` has a higher id.
    pub highest_older: RunId,
    /// When the oldest finished, if that is known.
    pub oldest_finished: Option<Time>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Kept {
    pub run: RunId,
    pub has_details: bool,
}

/// Pending runs keep their order within a lane. The numbers are codes in the store.
#[derive(Debug, Clone, Copy, PartialEq, Eq, VariantArray)]
pub enum Lane {
    Timer = 0,
    Catchup = 1,
    Manual = 2,
    Backfill = 3,
    /// Runs whose time was yet to come, which must not hold up those whose time is past.
    Ahead = 4,
}

/// The numbers are codes in the store.
#[derive(Debug, Clone, Copy, PartialEq, Eq, VariantArray)]
pub enum Stage {
    Fresh = 0,
    /// It has been started, and waits for another attempt.
    Again = 1,
    Running = 2,
}

/// Unfinished runs, by lane and stage.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Counts([[u32; Stage::VARIANTS.len()]; Lane::VARIANTS.len()]);

impl Owner {
    pub fn schedule(self) -> Option<ScheduleId> {
        if let Owner::Schedule(id) = self { Some(id) } else { None }
    }
}

/// Changes a part of the state that takes no room while it is empty.
fn change_boxed<P: Default + PartialEq, T>(
    slot: &mut Option<Box<P>>,
    change: impl FnOnce(&mut P) -> T,
) -> T {
    let mut part = slot.take().unwrap_or_default();
    let value = change(&mut part);
    *slot = Some(part).filter(|part| **part != P::default());
    value
}

impl State {
    pub fn former_name(&self) -> Option<&str> {
        self.past.as_ref()?.name.as_deref()
    }

    pub fn change_past<T>(&mut self, change: impl FnOnce(&mut Past) -> T) -> T {
        change_boxed(&mut self.past, change)
    }

    pub fn change_trouble<T>(&mut self, change: impl FnOnce(&mut Trouble) -> T) -> T {
        change_boxed(&mut self.trouble, change)
    }

    pub fn change_pauses<T>(&mut self, change: impl FnOnce(&mut Pauses) -> T) -> T {
        change_boxed(&mut self.pauses, change)
    }

    pub fn failing(&self) -> Option<Failing> {
        self.trouble.as_ref()?.failing
    }

    pub fn missed(&self) -> Option<Missed> {
        self.trouble.as_ref()?.missed
    }

    /// Adds a run that has just finished to its history.
    pub fn file(&mut self, run: &Run) {
        let history = &mut self.history[Category::of(run) as usize];
        if history.count() == 0 {
            history.oldest_finished = run.finished_at;
        }
        history.newest.push(Kept { run: run.id, has_details: run.has_details });
    }

    /// Takes the first of a history's `oldest`.
    pub fn forget_oldest(&mut self, category: Category) -> Option<Kept> {
        let history = &mut self.history[category as usize];
        let kept = history.oldest.pop_front()?;
        history.oldest_finished = None;
        self.skips.take_if(|skips| skips.run == kept.run);
        Some(kept)
    }
}

impl Kept {
    pub fn highest(runs: &[Kept]) -> RunId {
        runs.iter().map(|kept| kept.run).max().unwrap_or_default()
    }
}

impl Plan {
    pub fn due(self) -> Time {
        self.tick + self.jitter
    }
}

impl Category {
    pub fn of(run: &Run) -> Category {
        match run.state {
            _ if !run.cause.is_tick() => Category::Requested,
            RunState::Succeeded => Category::Successes,
            _ => Category::OtherOutcomes,
        }
    }
}

impl History {
    /// How many runs one page holds.
    pub const PAGE: usize = 16;

    pub fn count(&self) -> usize {
        let pages = (self.pages.end - self.pages.start) as usize;
        self.oldest.len() + pages * History::PAGE + self.newest.len()
    }

    /// Takes up to a page of runs from the start of `newest`.
    pub fn take_page(&mut self) -> Vec<Kept> {
        let page = Vec::from_iter(self.newest.drain(..self.newest.len().min(History::PAGE)));
        self.highest_older = self.highest_older.max(Kept::highest(&page));
        page
    }
}

impl Lane {
    pub const TICKS: &[Lane] = &[Lane::Timer, Lane::Catchup];

    pub fn of(run: &Run) -> Lane {
        match run.cause {
            Cause::Timer | Cause::After => Lane::Timer,
            Cause::AfterBackfill => Lane::Backfill,
            Cause::Catchup => Lane::Catchup,
            Cause::Manual | Cause::Delivery => Lane::Manual,
            Cause::Backfill | Cause::Enqueued if run.scheduled_at > run.fired_at => Lane::Ahead,
            Cause::Backfill | Cause::Enqueued => Lane::Backfill,
        }
    }
}

impl Stage {
    pub const PENDING: &[Stage] = &[Stage::Fresh, Stage::Again];

    /// `None` once it has finished.
    pub fn of(run: &Run) -> Option<Stage> {
        match run.state {
            RunState::Running => Some(Stage::Running),
            RunState::Pending if run.is_fresh() => Some(Stage::Fresh),
            RunState::Pending => Some(Stage::Again),
            _ => None,
        }
    }
}

impl Counts {
    pub fn get(&self, lane: Lane, stage: Stage) -> u32 {
        self.0[lane as usize][stage as usize]
    }

    pub fn get_mut(&mut self, lane: Lane, stage: Stage) -> &mut u32 {
        &mut self.0[lane as usize][stage as usize]
    }

    pub fn sum(&self, lanes: &[Lane], stages: &[Stage]) -> usize {
        let of_lane = |lane: &Lane| stages.iter().map(|it| self.get(*lane, *it)).sum::<u32>();
        lanes.iter().map(of_lane).sum::<u32>() as usize
    }

    pub fn pending(&self) -> usize {
        self.sum(Lane::VARIANTS, Stage::PENDING)
    }

    pub fn running(&self) -> usize {
        self.sum(Lane::VARIANTS, &[Stage::Running])
    }

    pub fn clear(&mut self, stages: &[Stage]) {
        Counts::cells(stages).for_each(|(lane, stage)| *self.get_mut(lane, stage) = 0);
    }

    /// Every lane, with each of `stages`.
    pub fn cells(stages: &[Stage]) -> impl Iterator<Item = (Lane, Stage)> {
        Lane::VARIANTS.iter().flat_map(|lane| stages.iter().map(|stage| (*lane, *stage)))
    }
}

impl Schedule {
    /// It has no plan and no runs yet.
    pub fn new(id: Owner, name: Arc<str>, definition: Arc<Definition>) -> Schedule {
        let (state, unloaded) = Default::default();
        Schedule { id, name, definition, args: None, state, runs: Vec::new(), unloaded }
    }

    /// The next tick, if it will fire.
    pub fn next(&self) -> Option<Plan> {
        let end = self.definition.options.end;
        self.state.plan.filter(|plan| !self.state.paused && end.is_none_or(|end| plan.tick <= end))
    }

    /// All its unfinished runs, whether or not they are in view.
    pub fn counts(&self) -> Counts {
        let mut counts = self.unloaded;
        for run in &self.runs {
            if let Some(stage) = Stage::of(run) {
                *counts.get_mut(Lane::of(run), stage) += 1;
            }
        }
        counts
    }

    /// Unfinished runs of these lanes, running ones included.
    pub fn in_lanes(&self, lanes: &[Lane]) -> usize {
        self.counts().sum(lanes, Stage::VARIANTS)
    }

    /// Where a run is in `runs`.
    pub fn find(&self, id: RunId) -> Option<usize> {
        self.runs.binary_search_by_key(&id, |run| run.id).ok()
    }

    /// Brings a stored, unfinished run into view, unless it is there.
    pub fn show(&mut self, run: Run) {
        let position = self.runs.binary_search_by_key(&run.id, |run| run.id);
        if let (Err(position), Some(stage)) = (position, Stage::of(&run)) {
            let unloaded = self.unloaded.get_mut(Lane::of(&run), stage);
            *unloaded = unloaded.saturating_sub(1);
            self.runs.insert(position, run);
        }
    }

    pub fn record(&self, run: Run) -> Record {
        Record { schedule: self.name.clone(), zone: self.definition.timing.zone, run }
    }
}
