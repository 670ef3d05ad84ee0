//! Where the engine thread and the threads that call handlers meet.
//!
//! The engine only ever leaves things here, so it never waits for the GIL.

use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};

use super::attempt::{Attempt, Ending, Key, Reason};
use super::channel::Channel;
use super::held::Held;
use super::pool::{Arrival, Pool};
use super::sweep::Sweep;
use crate::clock::Clock;
use crate::ledger::registry::Kind;
use crate::policy::settle::Report;
use crate::policy::{Level, Log};
use crate::time::{Span, Time};

/// How many attempts may wait for the event loop to start them.
pub(super) const LOOP_ROOM: usize = 1_024;
/// An idle engine commits a fire this long before it is due, so that at the due instant only the
/// handler's thread is left to wake.
pub(super) const LEAD: Span = Span::MILLISECOND;
pub(super) const LEAD_ON_A_SERVER: Span = Span::millis(5);
/// A logger that has hung must not cost unbounded memory.
const MOST_LOGS_WAITING: usize = 10_000;

pub(super) enum Message {
    Finished(Arc<Attempt>, Report),
    /// The store has changed.
    Look,
    Sweep(Sweep),
    Stop,
    /// There may be room for more work.
    Wake,
}

/// What only Python can do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Errand {
    StartThread,
    /// Have the event loop call `take_for_loop`.
    WakeLoop,
    Abort(Key),
    /// The test clock has reached a time that this attempt waits for.
    Rouse(Key),
}

pub struct Hub {
    pub clock: Arc<Clock>,
    pub pool: Pool,
    pub errands: Channel<Errand>,
    pub logs: Channel<Log>,
    pub(super) inbox: Channel<Message>,
    pub(super) for_loop: Channel<Arc<Attempt>>,
    held: Mutex<Held>,
    /// Attempts that occupy a thread or are queued for one.
    on_threads: AtomicUsize,
    /// No attempt starts before then.
    opens_at: AtomicI64,
}

impl Hub {
    pub(super) fn new(clock: Arc<Clock>, threads: usize) -> Hub {
        Hub {
            clock,
            pool: Pool::new(threads),
            errands: Channel::default(),
            logs: Channel::default(),
            inbox: Channel::default(),
            for_loop: Channel::default(),
            held: Mutex::default(),
            on_threads: AtomicUsize::new(0),
            opens_at: AtomicI64::new(i64::MIN),
        }
    }

    pub(super) fn log(&self, level: Level, message: String) {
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

    /// It must not be kept across a call to the store.
    pub(super) fn held(&self) -> MutexGuard<'_, Held> {
        crate::lock(&self.held)
    }

    pub(super) fn enforce_deadlines(&self) {
        self.held().enforce_deadlines(self);
    }

    pub fn has_news_for_engine(&self) -> bool {
        self.inbox.waiting() > 0
    }

    pub(super) fn on_threads(&self) -> usize {
        self.on_threads.load(SeqCst)
    }

    /// How long attempts that were claimed ahead of time must still wait. Longer than the lead
    /// would mean that the clock has been set back since.
    pub fn opens_in(&self, now: Time) -> Option<Span> {
        Some(Time(self.opens_at.load(SeqCst)) - now)
            .filter(|wait| Span::ZERO < *wait && *wait <= LEAD_ON_A_SERVER)
    }

    /// Blocks until attempts may start, and returns the time.
    fn await_opening(&self) -> Time {
        let now = self.clock.now();
        let Some(wait) = self.opens_in(now) else { return now };
        crate::os::sharpen_timers();
        std::thread::sleep((wait + Span::MICROSECOND).to_std());
        self.clock.now()
    }

    pub(super) fn open_at(&self, at: Time) {
        self.opens_at.store(at.0, SeqCst);
    }

    pub(super) fn dispatch(&self, attempts: Vec<Arc<Attempt>>) {
        let (threaded, looped): (Vec<_>, Vec<_>) =
            attempts.into_iter().partition(|it| it.kind == Kind::Thread);
        threaded.iter().for_each(|attempt| attempt.on_thread.store(true, Relaxed));
        self.on_threads.fetch_add(threaded.len(), SeqCst);
        if self.pool.push(threaded) {
            self.errands.send(Errand::StartThread);
        }
        if !looped.is_empty() {
            looped.into_iter().for_each(|attempt| self.for_loop.send(attempt));
            self.errands.send(Errand::WakeLoop);
        }
    }

    /// Starts the next attempt for a thread. With `None`, the thread must call `sleep_for_thread`.
    pub fn take_for_thread(&self, mut arrival: Arrival) -> Option<Arc<Attempt>> {
        loop {
            let taken = self.pool.take(arrival);
            if taken.needs_thread {
                self.errands.send(Errand::StartThread);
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

    /// Blocks until there are errands. `None` means that the engine has ended.
    pub fn next_errands(&self) -> Option<Vec<Errand>> {
        let errands = self.errands.wait(None).then(|| self.errands.take())?;
        if errands.contains(&Errand::WakeLoop) {
            self.await_opening();
        }
        Some(errands)
    }

    pub fn take_for_loop(&self) -> Vec<Arc<Attempt>> {
        let mut attempts = self.for_loop.take();
        if attempts.len() >= LOOP_ROOM / 2 {
            self.inbox.send(Message::Wake);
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
            self.free_thread(attempt);
            self.inbox.send(Message::Finished(attempt.clone(), report));
        }
    }

    /// The attempt goes on, but on the event loop.
    pub fn leave_thread(&self, attempt: &Attempt) {
        self.free_thread(attempt);
        self.inbox.send(Message::Wake);
    }

    fn free_thread(&self, attempt: &Attempt) {
        if attempt.on_thread.swap(false, Relaxed) {
            self.on_threads.fetch_sub(1, SeqCst);
        }
    }

    pub(super) fn abort(&self, attempt: &Attempt, reason: Reason) -> bool {
        let first = attempt.abort(reason);
        if first {
            attempt.note_prompt(&self.clock);
            self.errands.send(Errand::Abort(attempt.key()));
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
        self.inbox.send(Message::Wake);
        until
    }

    pub(super) fn close(&self) {
        self.pool.close();
        self.errands.close();
        self.logs.close();
    }
}
