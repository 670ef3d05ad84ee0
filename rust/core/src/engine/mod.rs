//! The loop that every process runs. There is no leader; the transaction decides.
//!
//! An [`Engine`] never sleeps: [`Engine::turn`] does what is due and says how long to wait. A
//! [`Handle`] runs it on a thread, and the test clock and the simulation turn it themselves.

mod checks;
mod clock_watch;
mod damage;
mod declarations;
mod deliveries;
mod handle;
mod hangs;
mod heartbeat;
mod membership;
mod outage;
mod prefetch;
mod remote;
mod run_due;
mod scheduler;
mod settings;
mod step;
mod test_clock;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use self::checks::Checks;
use self::clock_watch::ClockWatch;
use self::damage::DamageWatch;
pub use self::declarations::Declarations;
pub use self::handle::Handle;
use self::heartbeat::Heartbeat;
use self::membership::Membership;
use self::outage::Outage;
pub use self::remote::Remote;
use self::remote::Request;
use self::scheduler::Scheduler;
pub use self::settings::{Drive, Settings};
pub use self::test_clock::TestClock;
use crate::control::requests;
use crate::dispatch::Dispatcher;
use crate::error::{Error, Result};
use crate::os::Process;
use crate::policy::Level;
use crate::repository::calendars;
use crate::repository::session::Session;
use crate::repository::workers::Observer;
use crate::run::Place;
use crate::store::Access;
use crate::time::{Span, Time};

/// How long a stop keeps trying to sign off. If it gives up, the lease runs out anyway.
const SIGN_OFF_WITHIN: Span = Span::SECOND;
/// How long the store may be out of reach before callers of `run_due` get the error.
const RUN_DUE_GIVES_UP: Span = Span::millis(30_000);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    /// It starts nothing new. The time is by the steady clock.
    Draining {
        since: Time,
    },
    Stopped,
}

pub struct Engine {
    session: Session,
    settings: Arc<Settings>,
    dispatcher: Arc<Dispatcher>,
    remote: Remote,
    membership: Membership,
    scheduler: Scheduler,
    clock_watch: ClockWatch,
    checks: Checks,
    heartbeat: Heartbeat,
    damage_watch: DamageWatch,
    outage: Outage,
    phase: Phase,
    /// When to ask the store for other processes' writes, by the steady clock.
    next_poll: Time,
}

impl Engine {
    pub fn new(
        mut session: Session,
        settings: Settings,
        declarations: Declarations,
        process: Process,
    ) -> Engine {
        for (declaration, _) in &declarations.declared {
            session.definitions.share(declaration.definition.clone());
        }
        let dispatcher =
            Arc::new(Dispatcher::new(session.clock.clone(), settings.threads, settings.tasks));
        let waiting = dispatcher.clone();
        session.store.while_waiting(Arc::new(move || waiting.enforce_deadlines()));

        let (settings, worker) = (Arc::new(settings), session.rng.i64(1..1 << 48));
        let remote = Remote::new(worker, dispatcher.clone(), declarations);
        let place = Place { host: process.host.clone(), pid: process.pid };
        let observer = Observer { process, locks: session.store.worker_locks() };
        Engine {
            membership: Membership::new(remote.clone(), settings.clone(), observer),
            scheduler: Scheduler::new(
                worker,
                place,
                dispatcher.clone(),
                settings.clone(),
                &session,
            ),
            clock_watch: ClockWatch::new(session.clock.clone()),
            checks: Checks::new(session.clock.clone()),
            heartbeat: Heartbeat::new(settings.ping.is_some()),
            damage_watch: DamageWatch::new(remote.clone()),
            outage: Outage::new(dispatcher.clone(), settings.lease),
            session,
            settings,
            dispatcher,
            remote,
            phase: Phase::Running,
            next_poll: Time::MIN,
        }
    }

    pub fn remote(&self) -> Remote {
        self.remote.clone()
    }

    /// Stores the schedules and arms them. After an error it may be called again.
    pub fn join(&mut self) -> Result<()> {
        self.keep_lease()?;
        while self.clock_watch.needs_review() {
            self.review()?;
        }
        self.damage_watch.report(&mut self.session)?;
        self.look()?;
        self.clock_watch.start(self.settings.lease);
        self.dispatcher.log_all(&mut self.session.logs);
        self.dispatcher.keep_a_thread_ready();
        self.note_good_turn();
        Ok(())
    }

    /// The places whose holidays the store has, for the host to bring up to date.
    pub fn holiday_codes(&mut self) -> Result<Vec<String>> {
        self.session.store.with(Access::ReadOnce, calendars::holiday_codes)
    }

    /// Does what is due, and returns the longest that it may sleep, or `None` once it has stopped.
    /// An error is one that no retry will mend.
    pub fn turn(&mut self) -> Result<Option<Span>> {
        if self.phase == Phase::Stopped {
            return Ok(None);
        }
        if self.clock_watch.has_stalled(self.settings.stall_threshold()) {
            self.membership.note_stall();
            self.scheduler.refresh();
        }
        self.dispatcher.enforce_deadlines();
        // Events come first, since they hold the wake-up for any request that is read next.
        self.scheduler.read_events();
        self.read_requests();

        if self.outage.allows_a_try() {
            let polls = self.begin_poll();
            let result = self.use_store(polls);
            // A checkpoint may free disk space, so this comes after a failure too.
            if let Some(warning) =
                self.session.store.tidy(polls && self.scheduler.has_time_to_spare())
            {
                self.dispatcher.log(Level::Warning, warning);
            }
            self.dispatcher.log_all(&mut self.session.logs);
            self.dispatcher.ping_all(&mut self.session.pings);
            self.note_result(result)?;
        }
        if self.phase == Phase::Running {
            self.heartbeat.beat(&self.dispatcher);
        }
        self.scheduler.hand_back_stranded();
        // A process that stops after one `run_due` has no other time for checks.
        if self.settings.drive != Drive::Requests || !self.checks.is_due(self.next_check()) {
            self.scheduler.answer_run_due(self.phase == Phase::Running);
        }

        let sleep = self.sleep();
        self.clock_watch.expect_turn_within(sleep);
        Ok((self.phase != Phase::Stopped).then_some(sleep))
    }

    fn read_requests(&mut self) {
        for request in self.remote.take_requests() {
            match request {
                Request::Look => {
                    // The change may be a declaration, which does not wait for the disk.
                    self.session.store.flush_soon();
                    self.scheduler.refresh();
                }
                Request::RunDue(request) => self.scheduler.run_due(request),
                Request::Unreadable(rows) => self.session.unreadable.extend(rows),
                Request::RunAtStart(names) => self.scheduler.run_at_start(names),
                Request::Stop => self.begin_drain(),
            }
        }
    }

    /// Returns whether it is time to ask for other processes' writes.
    fn begin_poll(&mut self) -> bool {
        let steady = self.dispatcher.clock.steady();
        let polls = steady >= self.next_poll;
        if polls {
            self.next_poll = steady + self.settings.poll_interval();
        }
        polls
    }

    fn use_store(&mut self, polls: bool) -> Result<()> {
        self.keep_lease()?;
        if polls {
            self.scheduler.is_stale |= self.session.store.changed()?;
        }
        if self.scheduler.is_stale {
            self.damage_watch.recheck(&mut self.session)?;
        }
        self.look()?;
        if polls && self.phase == Phase::Running {
            let workers = &self.scheduler.next_work.workers;
            self.scheduler.is_stale |= self.membership.evict_dead(&mut self.session, workers)?;
        }
        self.review()?;
        self.look()?;
        if self.scheduler.next_work.must_declare && self.phase == Phase::Running {
            self.membership.restore_declarations(&mut self.session)?;
            self.scheduler.refresh();
            self.look()?;
        }
        if self.phase == Phase::Running
            && std::mem::take(&mut self.scheduler.next_work.has_requests)
        {
            self.carry_out_requests()?;
        }
        if self.scheduler.work(&mut self.session)? {
            self.note_eviction();
        }
        if self.phase == Phase::Running {
            self.tidy()?;
        }
        self.look()?;
        self.wind_down()
    }

    /// A request that meets a locked row is tried again at the next look, and holds up no step.
    fn carry_out_requests(&mut self) -> Result<()> {
        let has_more = match requests::carry_out_waiting(&mut self.session, false) {
            Err(Error::Busy(_)) => return Ok(()),
            has_more => has_more?,
        };
        self.scheduler.refresh();
        self.look()?;
        self.scheduler.next_work.has_requests = false;
        self.scheduler.is_stale = has_more;
        if has_more {
            self.dispatcher.wake_engine();
        }
        Ok(())
    }

    fn tidy(&mut self) -> Result<()> {
        if self.checks.is_due(self.scheduler.next_work.check_at) {
            self.checks.pass(&mut self.session)?;
            self.scheduler.is_stale = true;
        }
        if self.damage_watch.report(&mut self.session)? {
            self.scheduler.refresh();
        }
        Ok(())
    }

    fn keep_lease(&mut self) -> Result<()> {
        if !self.membership.renew(&mut self.session)? {
            self.note_eviction();
        }
        if self.phase == Phase::Running
            && let Some(since) = self.membership.register(&mut self.session)?
        {
            self.scheduler.start(since);
        }
        Ok(())
    }

    fn note_eviction(&mut self) {
        if self.membership.note_eviction() {
            self.scheduler.disown_attempts();
        }
    }

    /// Reads what there is to do, if that may have changed.
    fn look(&mut self) -> Result<()> {
        if self.scheduler.is_stale {
            self.scheduler.look(&mut self.session)?;
            match self.scheduler.next_work.worker(self.remote.worker) {
                Some(own) => self.membership.abort_cancelled(&mut self.session, own)?,
                None => self.note_eviction(),
            }
            self.scheduler.is_stale = false;
        }
        Ok(())
    }

    fn review(&mut self) -> Result<()> {
        self.scheduler.is_stale |= self.clock_watch.review(&mut self.session)?;
        Ok(())
    }

    fn note_result(&mut self, result: Result<()>) -> Result<()> {
        let threshold = self.settings.stall_threshold();
        let lasted = self.outage.note(&result)?;
        if self.clock_watch.lateness().max(lasted) > threshold {
            self.membership.note_stall();
        }
        let Err(error) = result else {
            self.note_good_turn();
            return Ok(());
        };
        if lasted > RUN_DUE_GIVES_UP {
            self.scheduler.fail_run_due(&error);
        }
        // Only trying the same work again shows whether the outage is over.
        self.scheduler.refresh();
        let steady = self.dispatcher.clock.steady();
        if matches!(self.phase, Phase::Draining { since } if steady - since > SIGN_OFF_WITHIN)
            && self.scheduler.is_idle()
        {
            self.phase = Phase::Stopped;
        }
        Ok(())
    }

    fn note_good_turn(&self) {
        let until = self.dispatcher.clock.steady() + self.settings.lease.max(Span::SECOND);
        self.remote.is_well_until.store(until.0, Relaxed);
    }

    fn begin_drain(&mut self) {
        if self.phase == Phase::Running {
            let since = self.dispatcher.clock.steady();
            self.phase = Phase::Draining { since };
            // If the drain ran out during the last step, that step's claims must be aborted too.
            self.dispatcher.active().drain_ends.get_or_insert(since);
        }
        self.scheduler.stop();
    }

    /// A handler that outlasts the drain keeps the lease, and this loop, alive.
    fn wind_down(&mut self) -> Result<()> {
        if self.phase != Phase::Running && self.scheduler.is_idle() {
            self.membership.leave(&mut self.session)?;
            self.phase = Phase::Stopped;
        } else if self.phase != Phase::Running {
            self.membership.withdraw(&mut self.session)?;
        }
        Ok(())
    }

    fn next_check(&self) -> Option<Time> {
        self.scheduler.next_work.check_at.filter(|_| self.phase == Phase::Running)
    }

    /// The earliest time, by the schedules' clock, at which there is something to do.
    fn next_event(&self) -> Option<Time> {
        let work = match self.outage.retry_at() {
            Some(_) => None,
            None if self.clock_watch.needs_review() => Some(Time::MIN),
            None => {
                let step = self.scheduler.next_event().map(|at| at - self.scheduler.lead());
                step.into_iter().chain(self.checks.next_pass(self.next_check())).min()
            }
        };
        let heartbeat = self.heartbeat.next().filter(|_| self.phase == Phase::Running);
        [work, heartbeat, self.dispatcher.next_timeout()].into_iter().flatten().min()
    }

    fn sleep(&self) -> Span {
        let clock = &self.dispatcher.clock;
        let (now, steady) = (clock.now(), clock.steady());
        let event = self
            .next_event()
            .filter(|at| *at <= now || !clock.is_manual())
            .map(|at| steady + (at - now));
        let drain = self.dispatcher.active().drain_ends;
        let poll = self.outage.retry_at().unwrap_or(self.next_poll);
        let deadlines = [event, drain, self.scheduler.next_check()];
        (deadlines.into_iter().flatten().fold(poll, Time::min) - steady).max(Span::ZERO)
    }
}
