//! Hands claimed runs to the threads and event loops that call handlers, and collects their results.
//!
//! The engine only leaves things here, so it never waits for the GIL.

mod active;
pub mod attempt;
mod mailbox;
mod output;
pub mod pool;
pub mod transcript;

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};

use self::active::ActiveAttempts;
use self::attempt::Attempt;
use self::mailbox::Mailbox;
use self::pool::{Arrival, Pool};
use crate::clock::Clock;
use crate::event::Ping;
use crate::policy::abort::{Ending, Reason};
use crate::policy::capacity::Capacity;
use crate::policy::settle::Report;
use crate::policy::{Level, Log};
use crate::run::ClaimId;
use crate::text::counted;
use crate::time::{Span, Time};
use crate::worker::Executor;

/// How many attempts may wait for the event loop to start them.
const LOOP_QUEUE: usize = 1_024;
/// The most that a run is ever claimed before it is due.
pub const LONGEST_LEAD: Span = Span::millis(5);
/// A logger that has hung must not cost unbounded memory.
const MOST_LOGS_WAITING: usize = 10_000;

/// What the engine is told.
pub(crate) enum Event {
    Finished(Arc<Attempt>, Report),
    TimedOut(Arc<Attempt>),
    /// It has output that is not saved.
    Wrote(Arc<Attempt>),
    /// There may be something else for it to do.
    Wake,
}

/// What only the host, which is Python, can do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HostRequest {
    StartThread,
    /// Have the event loop call `take_for_loop`.
    WakeLoop,
    Abort(ClaimId),
    /// The test clock has reached a time that this attempt waits for.
    WakeSleeper(ClaimId),
    /// Call `take_deliveries`.
    Deliver,
    /// Send what is in `pings`.
    Ping,
    /// Ping the app's own URL, if all is well.
    Heartbeat,
}

pub struct Dispatcher {
    pub clock: Arc<Clock>,
    pub pool: Pool,
    pub host_requests: Mailbox<HostRequest>,
    pub logs: Mailbox<Log>,
    pub(crate) events: Mailbox<Event>,
    pub pings: Mailbox<Ping>,
    /// Set from a `Heartbeat` request until the host has dealt with it.
    is_checking_health: AtomicBool,
    for_loop: Mailbox<Arc<Attempt>>,
    for_listeners: Mailbox<Arc<Attempt>>,
    active: Mutex<ActiveAttempts>,
    tasks: usize,
    /// Attempts that occupy a thread or are queued for one.
    on_threads: AtomicUsize,
    /// The same for the event loop.
    on_loop: AtomicUsize,
    /// No attempt starts before then.
    opens_at: AtomicI64,
}

impl Dispatcher {
    pub(crate) fn new(clock: Arc<Clock>, threads: usize, tasks: usize) -> Dispatcher {
        Dispatcher {
            clock,
            pool: Pool::new(threads),
            host_requests: Mailbox::default(),
            logs: Mailbox::default(),
            events: Mailbox::default(),
            pings: Mailbox::default(),
            is_checking_health: AtomicBool::new(false),
            for_loop: Mailbox::default(),
            for_listeners: Mailbox::default(),
            active: Mutex::default(),
            tasks,
            on_loop: AtomicUsize::new(0),
            on_threads: AtomicUsize::new(0),
            opens_at: AtomicI64::new(i64::MIN),
        }
    }

    pub(crate) fn log(&self, level: Level, message: String) {
        match self.logs.waiting() {
            waiting if waiting < MOST_LOGS_WAITING || level == Level::Critical => {
                self.logs.send(Log { level, message })
            }
            MOST_LOGS_WAITING => {
                let message = "logging cannot keep up, so some records are left out".into();
                self.logs.send(Log { level: Level::Warning, message });
            }
            _ => {}
        }
    }

    /// Logs what a transaction had to say. A burst can say something of thousands of schedules.
    pub(crate) fn log_all(&self, logs: &mut Vec<Log>) {
        const IN_FULL: usize = 50;
        let rest = logs.split_off(logs.len().min(IN_FULL));
        logs.drain(..).for_each(|log| self.log(log.level, log.message));
        if let Some(level) = rest.iter().map(|log| log.level).max() {
            let more = counted(rest.len() as u64, "more message");
            self.log(level, format!("{more} like those; each schedule's history has the details"));
        }
    }

    /// It must not be kept across a call to the store.
    pub(crate) fn active(&self) -> MutexGuard<'_, ActiveAttempts> {
        crate::lock(&self.active)
    }

    pub(crate) fn enforce_deadlines(&self) {
        self.active().enforce_deadlines(self);
    }

    /// When the next timeout is to be checked, by the schedules' clock.
    pub(crate) fn next_timeout(&self) -> Option<Time> {
        self.active().next_timeout().map(|at| self.clock.now() + (at - self.clock.elapsed()))
    }

    pub fn has_events(&self) -> bool {
        self.events.waiting() > 0
    }

    pub(crate) fn wake_engine(&self) {
        self.events.send(Event::Wake);
    }

    /// `ahead` is how many attempts may queue for a thread.
    pub(crate) fn capacity(&self, ahead: usize) -> Capacity {
        let (taken, for_loop) = (self.on_threads.load(SeqCst), self.for_loop.waiting());
        let threads = self.pool.limit();
        // The test clock must not count a run that waits for others to start as idle.
        let in_real_time = !self.clock.is_manual();
        Capacity {
            free_threads: threads.saturating_sub(taken),
            threads: (threads + ahead).saturating_sub(taken),
            on_loop: (LOOP_QUEUE.saturating_sub(for_loop))
                .min(self.tasks.saturating_sub(self.on_loop.load(SeqCst))),
            is_loop_behind: in_real_time && for_loop > 0,
            has_unstarted: [self.pool.head().is_some(), for_loop > 0].map(|it| it && in_real_time),
            crashes_of_newest: 0,
        }
    }

    /// How long attempts that were claimed ahead of time must still wait. Longer than the lead
    /// would mean that the clock has been set back since.
    pub fn opens_in(&self, now: Time) -> Option<Span> {
        Some(Time(self.opens_at.load(SeqCst)) - now)
            .filter(|wait| Span::ZERO < *wait && *wait <= LONGEST_LEAD)
    }

    /// Blocks until attempts may start, and returns the time.
    fn await_opening(&self) -> Time {
        let now = self.clock.now();
        let Some(wait) = self.opens_in(now) else { return now };
        crate::os::sharpen_timers();
        std::thread::sleep((wait + Span::MICROSECOND).to_std());
        self.clock.now()
    }

    pub(crate) fn open_at(&self, at: Time) {
        self.opens_at.store(at.0, SeqCst);
    }

    pub(crate) fn dispatch(&self, attempts: &[Arc<Attempt>]) {
        let elapsed = self.clock.elapsed();
        let (threaded, looped): (Vec<_>, Vec<_>) =
            attempts.iter().cloned().partition(|it| it.executor == Executor::Thread);
        self.on_loop.fetch_add(looped.len(), SeqCst);
        self.on_threads.fetch_add(threaded.len(), SeqCst);
        self.queue_for_threads(threaded);
        if !looped.is_empty() {
            looped.into_iter().for_each(|attempt| self.for_loop.send(attempt));
            self.host_requests.send(HostRequest::WakeLoop);
        }
        let mut active = self.active();
        attempts.iter().for_each(|attempt| active.insert(attempt.clone(), elapsed));
    }

    pub(crate) fn deliver(&self, attempts: &[Arc<Attempt>]) {
        for attempt in attempts {
            self.active().insert(attempt.clone(), self.clock.elapsed());
            self.for_listeners.send(attempt.clone());
        }
        self.host_requests.send(HostRequest::Deliver);
    }

    pub fn take_deliveries(&self) -> Vec<Arc<Attempt>> {
        self.for_listeners.take().into_iter().filter(|attempt| self.start(attempt)).collect()
    }

    pub(crate) fn ping_all(&self, pings: &mut Vec<Ping>) {
        if !pings.is_empty() {
            pings.drain(..).for_each(|ping| self.pings.send(ping));
            self.host_requests.send(HostRequest::Ping);
        }
    }

    /// While the store is slow to answer one heartbeat, further ones are left out.
    pub(crate) fn ask_for_heartbeat(&self) {
        if !self.is_checking_health.swap(true, SeqCst) {
            self.host_requests.send(HostRequest::Heartbeat);
        }
    }

    pub fn end_heartbeat(&self) {
        self.is_checking_health.store(false, SeqCst);
        self.wake_engine();
    }

    pub(crate) fn awaits_heartbeat(&self) -> bool {
        self.is_checking_health.load(SeqCst)
    }

    fn queue_for_threads(&self, attempts: Vec<Arc<Attempt>>) {
        if self.pool.push(attempts) {
            self.host_requests.send(HostRequest::StartThread);
        }
    }

    pub(crate) fn keep_a_thread_ready(&self) {
        self.queue_for_threads(Vec::new());
    }

    /// Called when the threads' queue has stopped moving.
    pub(crate) fn relieve_threads(&self) {
        if self.on_threads.load(SeqCst) > self.pool.limit() {
            self.hand_back(self.pool.take_back());
        } else {
            // There are threads to spare, so it waits for the GIL, or the system refused a thread.
            self.keep_a_thread_ready();
        }
    }

    /// Gives back every claim that has not started.
    pub(crate) fn hand_back_all(&self) {
        self.hand_back(self.pool.take_back().into_iter().chain(self.for_loop.take()));
    }

    fn hand_back(&self, attempts: impl IntoIterator<Item = Arc<Attempt>>) {
        attempts.into_iter().for_each(|attempt| self.finish(&attempt, Ending::NeverCalled));
    }

    /// Starts the next attempt for a thread. With `None`, the thread must call `sleep_for_thread`.
    pub fn take_for_thread(&self, mut arrival: Arrival) -> Option<Arc<Attempt>> {
        loop {
            let taken = self.pool.take(arrival);
            if taken.needs_thread {
                self.host_requests.send(HostRequest::StartThread);
            }
            match taken.attempt {
                Some(attempt) if !self.start(&attempt) => arrival = Arrival::FromHandler,
                attempt => return attempt,
            }
        }
    }

    /// Returns false when the thread should end.
    pub fn sleep_for_thread(&self) -> bool {
        let goes_on = self.pool.sleep();
        self.await_opening();
        goes_on
    }

    /// Blocks until there are requests. `None` means that the engine has ended.
    pub fn next_requests(&self) -> Option<Vec<HostRequest>> {
        let requests = self.host_requests.wait(None).then(|| self.host_requests.take())?;
        if requests.contains(&HostRequest::WakeLoop) {
            self.await_opening();
        }
        Some(requests)
    }

    pub fn take_for_loop(&self) -> Vec<Arc<Attempt>> {
        let mut attempts = self.for_loop.take();
        if attempts.len() >= LOOP_QUEUE / 2 {
            self.wake_engine();
        }
        attempts.retain(|attempt| self.start(attempt));
        attempts
    }

    /// An attempt that was aborted while it waited is never started.
    fn start(&self, attempt: &Arc<Attempt>) -> bool {
        match attempt.reason() {
            Some(_) => self.finish(attempt, Ending::NeverCalled),
            None => attempt.start(self.await_opening(), &self.clock),
        }
        !attempt.is_finished()
    }

    pub fn finish(&self, attempt: &Arc<Attempt>, ending: Ending) {
        if let Some(report) = attempt.report(ending, &self.clock) {
            let taken = if attempt.is_task.load(SeqCst) { &self.on_loop } else { &self.on_threads };
            taken.fetch_sub((attempt.executor != Executor::Listener).into(), SeqCst);
            attempt.on_thread.store(false, Relaxed);
            self.events.send(Event::Finished(attempt.clone(), report));
        }
    }

    /// Gives back a claim that was never dispatched, and so holds no thread or task.
    pub(crate) fn withdraw(&self, attempt: &Arc<Attempt>) {
        if let Some(report) = attempt.report(Ending::NeverCalled, &self.clock) {
            self.events.send(Event::Finished(attempt.clone(), report));
        }
    }

    /// The attempt goes on, but on the event loop. If `tasks` are all taken it still counts as a
    /// thread, so that handlers which return awaitables cannot pile up.
    pub fn leave_thread(&self, attempt: &Attempt) {
        attempt.on_thread.store(false, Relaxed);
        let one_more = |taken| (taken < self.tasks).then_some(taken + 1);
        if self.on_loop.fetch_update(SeqCst, SeqCst, one_more).is_ok() {
            attempt.is_task.store(true, SeqCst);
            self.on_threads.fetch_sub(1, SeqCst);
            self.wake_engine();
        }
    }

    /// Adds to an attempt's output.
    pub fn write(&self, attempt: &Arc<Attempt>, text: &str) {
        if attempt.write(text) {
            self.events.send(Event::Wrote(attempt.clone()));
        }
    }

    pub fn abort(&self, attempt: &Attempt, reason: Reason) -> bool {
        let first = attempt.abort(reason);
        if first {
            attempt.note_activity(&self.clock);
            self.host_requests.send(HostRequest::Abort(attempt.claim_id()));
        }
        first
    }

    /// Blocks for `span` on the app's clock, or until the attempt is aborted.
    pub fn wait(&self, attempt: &Attempt, span: Option<Span>) -> Option<Reason> {
        if self.clock.is_manual() && !attempt.is_finished() {
            let until = self.park(attempt, span);
            attempt.block(None, || self.clock.now() >= until);
            attempt.unpark(until, &self.clock);
        } else {
            attempt.block(span, || false);
        }
        attempt.observe()
    }

    /// Tells the test clock that the attempt waits, and returns until when.
    pub fn park(&self, attempt: &Attempt, span: Option<Span>) -> Time {
        let until = span.map_or(Time::MAX, |span| self.clock.now() + span);
        attempt.park(until);
        self.wake_engine();
        until
    }

    pub(crate) fn close(&self) {
        self.pool.close();
        self.host_requests.close();
        self.logs.close();
    }
}
