//! The loop that every process runs. There is no leader; the transaction decides.
//!
//! An [`Engine`] never sleeps: [`Engine::turn`] does what is due and says how long to wait. A
//! [`Handle`] runs it on a thread, and the test clock and the simulation turn it themselves.

pub mod attempt;
mod bearings;
mod channel;
mod drain;
mod handle;
mod held;
pub mod hub;
mod membership;
mod outage;
mod pace;
pub mod pool;
pub mod roster;
mod step;
mod sweep;
mod test_clock;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use foldhash::HashMap;

use self::attempt::{Attempt, Key};
use self::bearings::Bearings;
pub use self::handle::{Handle, Remote};
use self::hub::{Hub, Message};
use self::membership::Membership;
use self::outage::Outage;
use self::pace::Pace;
use self::roster::Roster;
use self::sweep::Sweep;
pub use self::test_clock::TestClock;
use crate::error::Result;
use crate::job::WorkerId;
use crate::ledger::outlook::Outlook;
use crate::ledger::registry::About;
use crate::ledger::session::Session;
use crate::os::Process;
use crate::policy::Level;
use crate::policy::fire::Finder;
use crate::policy::settle::Report;
use crate::run::RunId;
use crate::store::Access;
use crate::text::{counted, no_limit};
use crate::time::{Span, Time};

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
    /// By the steady clock.
    next_poll: Time,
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
        session.history = settings.history;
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
            next_poll: Time::MIN,
            unlimited_groups: BTreeSet::new(),
        }
    }

    /// Stores the schedules and arms them. After an error it may be called again.
    pub fn join(&mut self) -> Result<()> {
        if !self.membership.enrolled {
            self.enrol()?;
        }
        while self.bearings.has_doubts() {
            self.review()?;
        }
        self.look()?;
        self.take_first_bearings();
        self.pass_on_logs();
        // This asks for the first thread.
        self.hub.dispatch(Vec::new());
        Ok(())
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
                    self.pace.note_report(&report);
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
        let polls = steady >= self.next_poll;
        if polls {
            self.next_poll = steady + self.poll_interval();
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
                self.hub.log(Level::Error, no_limit(group));
            }
        }
        self.read_mail()?;
        self.is_stale = false;
        Ok(())
    }

    /// Bounds how late another process's write, a death or a step of the clock is noticed.
    fn poll_interval(&self) -> Span {
        self.settings.scheduler_tick.min(self.settings.lease / 6)
    }

    /// The earliest time, by the schedules' clock, at which there is something to do.
    fn next_event(&self) -> Option<Time> {
        let has_unsaved = !self.reports.is_empty() || !self.hub.held().timed_out.is_empty();
        let is_behind = has_unsaved || self.is_stale || self.bearings.has_doubts();
        let work = if is_behind { Some(Time::MIN) } else { self.next_work() };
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
        let poll = self.outage.retry_at().unwrap_or(self.next_poll);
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
