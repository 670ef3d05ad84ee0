//! The loop that every process runs. There is no leader; the transaction decides.
//!
//! An [`Engine`] never sleeps: [`Engine::turn`] does what is due and says how long to wait. A
//! [`Handle`] runs it on a thread, and the test clock and the simulation turn it themselves.

pub mod attempt;
mod channel;
mod handle;
mod held;
pub mod hub;
mod membership;
mod outage;
pub mod pool;
pub mod roster;
mod step;
mod sweep;
mod test_clock;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use foldhash::HashMap;

use self::attempt::{Attempt, Ending, Key};
pub use self::handle::{Handle, Remote};
use self::hub::{Hub, Message};
use self::membership::Membership;
use self::outage::Outage;
use self::roster::Roster;
use self::sweep::Sweep;
pub use self::test_clock::TestClock;
use self::work::Pace;
use crate::error::Result;
use crate::job::WorkerId;
use crate::ledger::CHUNK;
use crate::ledger::find::Find;
use crate::ledger::outlook::Outlook;
use crate::ledger::registry::About;
use crate::ledger::session::Session;
use crate::os::Process;
use crate::policy::fire::Finder;
use crate::policy::settle::Report;
use crate::policy::{Level, plan};
use crate::run::{JobId, RunId};
use crate::store::{Access, Lock};
use crate::text::{counted, quoted};
use crate::time::{Span, Time};
use crate::timing::zone::Zone;

#[derive(Debug, Clone)]
pub struct Settings {
    pub scheduler_tick: Span,
    pub lease: Span,
    pub threads: usize,
    pub history: u32,
    pub limits: BTreeMap<String, u32>,
    pub drive: Drive,
}

/// What starts work. A sweep is a `run_due` or a nudge.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Drive {
    Timer,
    SweepsAndTriggers,
    Sweeps,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    /// Starts nothing new, since then by the steady clock.
    Draining {
        since: Time,
        has_withdrawn: bool,
    },
    Stopped,
}

/// How the two clocks stood at the last turn, to notice jumps and stalls.
#[derive(Debug, Clone, Copy, Default)]
struct Bearings {
    wall_lead: Span,
    schedule_lead: Span,
    expected_by: Time,
    next_poll: Time,
}

pub struct Engine {
    hub: Arc<Hub>,
    roster: Arc<Mutex<Roster>>,
    session: Session,
    settings: Settings,
    worker: WorkerId,
    about: About,
    finder: Finder,
    phase: Phase,
    membership: Membership,
    bearings: Bearings,
    outage: Outage,
    pace: Pace,
    outlook: Outlook,
    /// Whether `outlook` may be out of date.
    is_stale: bool,
    /// Attempts that still execute although their claims are gone.
    disowned: HashMap<Key, RunId>,
    sweeps: Vec<Sweep>,
    /// What is still to be written. The first `maybe_saved` reports were in a commit that failed.
    reports: Vec<(Arc<Attempt>, Report)>,
    maybe_saved: usize,
    timed_out: Vec<Key>,
    /// Jobs to check against the clock and the zone rules, or `None` if they are yet to be found.
    doubtful: Option<Vec<JobId>>,
    unlimited_groups: BTreeSet<String>,
}

impl Engine {
    pub fn new(
        mut session: Session,
        settings: Settings,
        roster: Roster,
        process: Process,
    ) -> Engine {
        for (declaration, _) in &roster.declared {
            session.definitions.share(declaration.definition.clone());
        }
        let hub = Arc::new(Hub::new(session.clock.clone(), settings.threads));
        let waiting = hub.clone();
        session.store.while_waiting(Arc::new(move || waiting.enforce_deadlines()));
        let about = About {
            process,
            started_at: hub.clock.now(),
            lease: settings.lease,
            threads: settings.threads as u32,
            timer: settings.drive == Drive::Timer,
            limits: settings.limits.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
        };
        Engine {
            roster: Arc::new(Mutex::new(roster)),
            worker: session.rng.i64(1..1 << 48),
            finder: Finder {
                running_since: about.started_at,
                has_timer: settings.drive == Drive::Timer,
            },
            hub,
            session,
            settings,
            about,
            phase: Phase::Running,
            membership: Membership::default(),
            bearings: Bearings::default(),
            outage: Outage::default(),
            pace: Pace::default(),
            outlook: Outlook::default(),
            is_stale: true,
            disowned: HashMap::default(),
            sweeps: Vec::new(),
            reports: Vec::new(),
            maybe_saved: 0,
            timed_out: Vec::new(),
            doubtful: None,
            unlimited_groups: BTreeSet::new(),
        }
    }

    /// Stores the schedules and arms them. After an error it may be called again.
    pub fn join(&mut self) -> Result<()> {
        if !self.membership.enrolled {
            self.enrol()?;
        }
        while self.doubtful.as_ref().is_none_or(|ids| !ids.is_empty()) {
            self.review()?;
        }
        self.look()?;
        let steady = self.hub.clock.steady();
        self.bearings = Bearings {
            wall_lead: self.hub.clock.wall() - steady,
            schedule_lead: self.schedule_lead(),
            expected_by: steady + self.settings.lease,
            next_poll: steady,
        };
        self.pass_on_logs();
        // This asks for the first thread.
        self.hub.dispatch(Vec::new());
        Ok(())
    }

    pub fn remote(&self) -> Remote {
        Remote { hub: self.hub.clone(), roster: self.roster.clone(), worker: self.worker }
    }

    /// Does what is due, and returns the longest that it may sleep, or `None` once it has stopped.
    /// An error is one that no retry will mend.
    pub fn turn(&mut self) -> Result<Option<Span>> {
        if self.phase == Phase::Stopped {
            return Ok(None);
        }
        self.take_bearings();
        self.read_inbox();
        self.hub.enforce_deadlines();
        self.timed_out.append(&mut self.hub.held().timed_out);

        if self.outage.allows_a_try(self.hub.clock.steady()) {
            let result = self.use_store();
            self.pass_on_logs();
            self.note_result(result)?;
        }
        self.hand_back_stranded();
        self.answer_sweeps();

        let sleep = self.sleep();
        self.bearings.expected_by = self.hub.clock.steady() + sleep;
        Ok((self.phase != Phase::Stopped).then_some(sleep))
    }

    fn read_inbox(&mut self) {
        self.pace.roll(self.hub.clock.steady());
        for message in self.hub.inbox.take() {
            match message {
                Message::Finished(attempt, report) => {
                    self.hub.held().remove(attempt.key());
                    self.disowned.remove(&attempt.key());
                    self.pace.note(&report);
                    self.reports.push((attempt, report));
                }
                Message::Look => self.refresh(),
                Message::Sweep(sweep) => {
                    self.sweeps.push(sweep);
                    self.refresh();
                }
                Message::Stop => self.begin_drain(),
                Message::Wake => {}
            }
        }
    }

    fn refresh(&mut self) {
        self.is_stale = true;
        self.pace.try_again();
    }

    fn use_store(&mut self) -> Result<()> {
        let steady = self.hub.clock.steady();
        let polls = steady >= self.bearings.next_poll;
        if polls {
            self.bearings.next_poll = steady + self.poll_interval();
        }
        self.keep_lease()?;
        if polls {
            self.is_stale |= self.session.store.changed()?;
        }
        self.look()?;
        if polls && self.phase == Phase::Running {
            self.reap()?;
        }
        self.review()?;
        self.look()?;
        self.work()?;
        self.look()?;
        self.wind_down()?;

        let (now, margin) = (self.hub.clock.now(), Span::millis(50));
        let has_time =
            !self.hub.has_news_for_engine() && self.next_work().is_none_or(|at| at - now > margin);
        // Results are about to come while handlers run, but a long one must not put it off for ever.
        self.session.store.tidy(has_time && polls);
        Ok(())
    }

    fn look(&mut self) -> Result<()> {
        if !self.is_stale {
            return Ok(());
        }
        let asked = self.hub.clock.wall();
        self.session.store.with(Access::ReadOnce, |txn| self.outlook.refresh(txn, self.worker))?;
        if self.session.store.is_remote() && !self.outlook.workers.is_empty() {
            self.hub.clock.align(asked, self.outlook.store_time);
        }
        for group in self.outlook.queues.iter().map(|queue| &queue.group) {
            if !group.is_empty()
                && !self.settings.limits.contains_key(group)
                && self.unlimited_groups.insert(group.clone())
            {
                let group = quoted(group);
                self.hub.log(Level::Error, format!(
                    "group {group} has no limit in this process, so its runs wait; add App(limits={{{group}: 4}})"
                ));
            }
        }
        self.read_mail()?;
        self.is_stale = false;
        Ok(())
    }

    /// Notices a suspend, a stop or a jump of the wall clock.
    fn take_bearings(&mut self) {
        let steady = self.hub.clock.steady();
        let wall_lead = self.hub.clock.wall() - steady;
        let jump = (wall_lead - std::mem::replace(&mut self.bearings.wall_lead, wall_lead)).abs();
        if jump.max(steady - self.bearings.expected_by) > self.stall_threshold() {
            self.membership.note_stall(steady);
            self.refresh();
        }
    }

    /// A figure that falls only when the schedules' clock is set back.
    fn schedule_lead(&self) -> Span {
        let clock = &self.hub.clock;
        clock.now() - if clock.is_manual() { Time(0) } else { clock.steady() }
    }

    /// Corrects one batch of the jobs that were planned by a wrong clock or by older zone rules.
    fn review(&mut self) -> Result<()> {
        let lead = self.schedule_lead();
        if lead + plan::SET_BACK < std::mem::replace(&mut self.bearings.schedule_lead, lead) {
            self.doubtful = None;
        }
        let ids = match &mut self.doubtful {
            Some(ids) => ids,
            None => self.doubtful.insert(self.session.with(Access::Read, |ledger| {
                Find::Doubtful { now: ledger.cx.now, rules: Zone::rules_version() }.ids(ledger.txn)
            })?),
        };
        if !ids.is_empty() {
            let rest = ids.len().saturating_sub(CHUNK);
            self.session.with(Access::Write, |ledger| {
                for position in ledger.load(Find::Ids(&ids[rest..]), Lock::Wait)? {
                    plan::review(&mut ledger.entries[position].job, &mut ledger.cx);
                }
                ledger.save(None)
            })?;
            ids.truncate(rest);
            self.is_stale = true;
        }
        Ok(())
    }

    fn begin_drain(&mut self) {
        if self.phase == Phase::Running {
            let since = self.hub.clock.steady();
            self.phase = Phase::Draining { since, has_withdrawn: false };
            // The drain may have run out during the step that made the last claims.
            self.hub.held().drain_ends.get_or_insert(since);
        }
        self.hand_back();
        for attempt in self.hub.for_loop.take() {
            self.hub.finish(&attempt, Ending::NeverCalled);
        }
    }

    fn has_nothing_left(&self) -> bool {
        self.hub.held().is_empty() && self.reports.is_empty() && !self.hub.has_news_for_engine()
    }

    /// A handler that outlasts the drain keeps the lease, and this loop, alive.
    fn wind_down(&mut self) -> Result<()> {
        let Phase::Draining { since, has_withdrawn } = self.phase else { return Ok(()) };
        if self.has_nothing_left() {
            self.leave(true)?;
            self.phase = Phase::Stopped;
        } else if !has_withdrawn {
            self.leave(false)?;
            self.phase = Phase::Draining { since, has_withdrawn: true };
        }
        Ok(())
    }

    fn answer_sweeps(&mut self) {
        for position in (0..self.sweeps.len()).rev() {
            let sweep = &self.sweeps[position];
            let goes_on = sweep.is_waiting()
                || (self.phase == Phase::Running && (self.is_stale || !self.membership.enrolled))
                || self.next_work().is_some_and(|at| at <= sweep.cutoff)
                || self.lacks_room_for(sweep.cutoff);
            if !goes_on {
                self.sweeps.remove(position).answer(Ok(()));
            }
        }
    }

    /// Bounds how late another process's write, a death or a step of the clock is noticed.
    fn poll_interval(&self) -> Span {
        self.settings.scheduler_tick.min(self.settings.lease / 6)
    }

    /// The earliest time, by the schedules' clock, at which there is something to do.
    fn next_event(&self) -> Option<Time> {
        let is_behind = self.is_stale || self.doubtful.as_ref().is_none_or(|ids| !ids.is_empty());
        let work = if is_behind || !self.reports.is_empty() || !self.hub.held().timed_out.is_empty()
        {
            Some(Time::MIN)
        } else {
            self.next_work()
        };
        let clock = &self.hub.clock;
        let timeout = self.hub.held().next_timeout().map(|at| clock.now() + (at - clock.elapsed()));
        work.filter(|_| self.outage.retry_at().is_none()).into_iter().chain(timeout).min()
    }

    fn sleep(&self) -> Span {
        let clock = &self.hub.clock;
        let (now, steady) = (clock.now(), clock.steady());
        let event = self
            .next_event()
            .filter(|at| *at <= now || !clock.is_manual())
            .map(|at| steady + (at - now) - self.lead());
        let drain = self.hub.held().drain_ends;
        let poll = self.outage.retry_at().unwrap_or(self.bearings.next_poll);
        let deadlines = [event, drain, self.pace.deadline(steady)];
        (deadlines.into_iter().flatten().fold(poll, Time::min) - steady).max(Span::ZERO)
    }

    /// A burst can have something to say about each of thousands of schedules.
    fn pass_on_logs(&mut self) {
        const IN_FULL: usize = 50;
        let rest = self.session.logs.split_off(self.session.logs.len().min(IN_FULL));
        self.session.logs.drain(..).for_each(|log| self.hub.log(log.level, log.message));
        if let Some(level) = rest.iter().map(|log| log.level).max() {
            let more = counted(rest.len() as u64, "more message");
            self.hub
                .log(level, format!("{more} like those; each schedule's history has the details"));
        }
    }
}
