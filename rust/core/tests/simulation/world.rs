//! The processes, the people who steer them, and the things that go wrong.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use zenzip_core::clock::{Clock, Source};
use zenzip_core::control::Control;
use zenzip_core::engine::Declarations;
use zenzip_core::engine::{Drive, Engine, Settings};
use zenzip_core::error::Error;
use zenzip_core::repository::find::Find;
use zenzip_core::repository::session::Session;
use zenzip_core::run::{Run, RunState};
use zenzip_core::schedule::Schedule;
use zenzip_core::store::{Access, Address, Lock, Role};
use zenzip_core::time::{Span, Time};
use zenzip_core::worker::Executor;
use zenzip_core::{lock, os};

use crate::audit::{Audit, Coverage};
use crate::faults::{Clocks, Faults, Faulty};
use crate::process::Process;
use crate::schedules::{Beat, GROUP, GROUP_LIMIT, HANDLER, Recipe};

pub const LEASE: Span = Span::millis(3_000);
const STORM: Span = Span::millis(60_000);
/// Long enough for a stall, the longest handler, a lease, and then the slowest schedule.
const CALM: Span = Span::millis(45_000);
const EVERYTHING: usize = 100_000;

pub struct World {
    rng: Rng,
    clocks: Arc<Clocks>,
    address: Address,
    control: Control,
    observer: Session,
    recipes: Vec<Recipe>,
    processes: Vec<Process>,
    audit: Audit,
    may_go_back: bool,
    last_jump: Time,
    is_calm: bool,
}

impl World {
    pub fn new(seed: u64) -> World {
        let mut rng = Rng::with_seed(seed);
        let start = Span::SECOND * 1_800_000_000 + Span(rng.i64(0..60_000_000));
        let clocks = Arc::new(Clocks(Mutex::new((Time(0), start))));
        let address = Address::parse(":memory:").unwrap();
        let mut session = || {
            let clock = Clock::new(clocks.clone(), None);
            Session::new(address.store(Role::Control { create: true }, &clock), clock, rng.fork())
        };
        let (control, observer) = (Control::new(session(), os::Process::default()), session());
        let schedules = (0..rng.usize(2..6))
            .map(|n| Recipe::random(format!("s{n}"), n > 2, &mut rng, clocks.wall()));
        World {
            recipes: schedules.collect(),
            may_go_back: rng.u8(..3) == 0,
            rng,
            clocks,
            address,
            control,
            observer,
            processes: Vec::new(),
            audit: Audit::default(),
            last_jump: Time::MIN,
            is_calm: false,
        }
    }

    pub fn run(mut self) -> Coverage {
        for position in 0..self.recipes.len() {
            self.add(position);
        }
        self.start_process();
        while self.clocks.steady() < Time(0) + STORM {
            let pause = Span::millis(self.rng.i64(1..1_500));
            self.run_for(pause);
            self.disturb();
        }
        self.check_progress();
        for schedule in self.schedules() {
            let history = self.history(&schedule);
            self.audit.check_history(&schedule, &history);
        }
        self.audit.coverage
    }

    fn run_for(&mut self, span: Span) {
        let end = self.clocks.steady() + span;
        let mut turns_at_once = 0;
        loop {
            let next = self.processes.iter_mut().min_by_key(|process| process.next_event());
            let Some(process) = next.filter(|process| process.next_event() <= end) else { break };
            let now = process.next_event().max(self.clocks.steady());
            turns_at_once = if now > self.clocks.steady() { 0 } else { turns_at_once + 1 };
            assert!(turns_at_once < 2_000, "an engine spins without sleeping");
            lock(&self.clocks.0).0 = now;

            process.act(now, self.is_calm, &mut self.rng, &mut self.audit);
            let has_started_one =
                process.handlers.last().is_some_and(|handler| handler.started == now);
            self.processes.retain(|process| !process.is_gone());
            // A process that rejoins stores again what was pruned in its absence.
            if self.audit.coverage.get("pruned") > Some(&0) {
                self.note_timings();
            }
            if has_started_one {
                let schedules = self.schedules();
                self.audit.check_limits(&self.processes, &schedules);
            }
        }
        lock(&self.clocks.0).0 = end;
    }

    fn schedules(&mut self) -> Vec<Schedule> {
        let read = self.observer.with(Access::Read, |batch| {
            batch.load(Find::After { id: 0, limit: EVERYTHING }, Lock::None)?;
            Ok(batch.entries.drain(..).map(|entry| entry.schedule).collect())
        });
        read.unwrap()
    }

    /// Oldest first.
    fn history(&self, schedule: &Schedule) -> Vec<Run> {
        let records = self.control.history(schedule.name.as_deref(), None, EVERYTHING).unwrap();
        records.into_iter().rev().map(|record| record.run).collect()
    }

    fn note_timings(&mut self) {
        for schedule in self.schedules() {
            self.audit.note_timing(&schedule, self.clocks.wall());
        }
    }

    fn add(&mut self, position: usize) {
        if self.recipes[position].is_added {
            self.control.add(&[self.recipes[position].declaration()]).unwrap();
            self.note_timings();
        }
    }

    /// A deploy: it has the current timings, and during the storm it may leave schedules out.
    fn start_process(&mut self) {
        let (rng, is_calm, now) = (&mut self.rng, self.is_calm, self.clocks.steady());
        let declared = self
            .recipes
            .iter()
            .filter(|schedule| !schedule.is_added && (is_calm || rng.u8(..6) > 0));
        let declared = Vec::from_iter(declared.cloned());
        let handler = (is_calm || rng.u8(..6) > 0)
            .then(|| (HANDLER.into(), [Executor::Thread, Executor::Loop][rng.usize(..2)]));
        let declarations = Declarations {
            declared: declared
                .iter()
                .map(|schedule| (schedule.declaration(), schedule.kind))
                .collect(),
            handlers: handler.into_iter().collect(),
        };
        let settings = Settings {
            scheduler_tick: Span::millis(250),
            lease: LEASE,
            threads: rng.usize(1..5),
            history: EVERYTHING as u32,
            limits: [(GROUP.into(), GROUP_LIMIT)].into(),
            drive: if is_calm || rng.u8(..8) > 0 {
                Drive::Timer
            } else {
                Drive::RequestsAndTriggers
            },
        };
        let (clock, faults) =
            (Clock::new(self.clocks.clone(), None), Arc::<Mutex<Faults>>::default());
        let inner = self.address.store(Role::Engine { lease: LEASE }, &clock);
        let store =
            Faulty { inner, faults: faults.clone(), rng: rng.fork(), is_remote: rng.bool() };
        let (threads, session) =
            (settings.threads, Session::new(Box::new(store), clock, rng.fork()));
        let mut engine = Engine::new(session, settings, declarations, os::Process::default());
        engine.join().unwrap();
        self.note_timings();

        self.excuse_recent_jump();
        self.processes.push(Process {
            remote: engine.remote(),
            engine,
            faults,
            threads,
            handlers: Vec::new(),
            wakes: now,
            stalled_until: now,
            troubled: Time::MIN,
            has_stopped: false,
        });
    }

    /// Until the others have renewed, one who did not see a jump takes their leases for expired.
    fn excuse_recent_jump(&mut self) {
        let now = self.clocks.steady();
        if now - self.last_jump < Span::SECOND {
            self.processes
                .iter_mut()
                .for_each(|process| process.troubled = process.troubled.max(now));
        }
    }

    fn disturb(&mut self) {
        match self.rng.u8(..20) {
            _ if self.processes.is_empty() && self.rng.bool() => self.start_process(),
            0..4 if self.processes.len() < 4 => self.start_process(),
            4..11 if !self.processes.is_empty() => self.disturb_process(),
            11 => self.jump(),
            _ => self.steer(),
        }
    }

    fn disturb_process(&mut self) {
        let (rng, now) = (&mut self.rng, self.clocks.steady());
        let position = rng.usize(..self.processes.len());
        let process = &mut self.processes[position];
        match rng.u8(..7) {
            0 => lock(&process.faults).crash_in = Some(rng.u32(..12)),
            1 | 2 => {
                process.stalled_until =
                    process.stalled_until.max(now + Span::millis(rng.i64(100..9_000)));
                process.troubled = process.stalled_until;
            }
            3 | 4 => lock(&process.faults).rate = [0.0, 0.05, 0.4, 1.0][rng.usize(..4)],
            5 => process.remote.stop(Span::millis(rng.i64(0..2_000))),
            _ => process.remote.nudge(),
        }
        process.wakes = now;
    }

    fn jump(&mut self) {
        let back = self.may_go_back && self.rng.bool();
        let millis = if back { -self.rng.i64(100..20_000) } else { self.rng.i64(100..200_000) };
        let lead = &mut lock(&self.clocks.0);
        (lead.1, self.last_jump) = (lead.1 + Span::millis(millis), lead.0);
        self.audit.clock_went_back |= back;
    }

    fn steer(&mut self) {
        let (position, now) = (self.rng.usize(..self.recipes.len()), self.clocks.wall());
        let (name, control) = (self.recipes[position].name.clone(), &self.control);
        let result = match self.rng.u8(..12) {
            0 => control.pause(&name),
            1 | 2 => control.resume(&name),
            3 | 4 => control.trigger(&name).map(drop),
            5 => control
                .backfill(
                    &name,
                    now - Span::SECOND * self.rng.i64(100..300),
                    now - Span::SECOND * 90,
                )
                .map(drop),
            6 | 7 => control.history(Some(&name), None, 3).and_then(|records| {
                self.rng
                    .choice(records)
                    .map_or(Ok(()), |record| control.cancel(record.run.id).map(drop))
            }),
            8 => control.remove(&name).map(|()| self.audit.count("removed", 1)),
            9 => control.prune(Span::SECOND * 20).map(|names| {
                self.audit.count("pruned", names.len() as u64);
                self.excuse_recent_jump();
            }),
            choice => {
                if choice == 10 {
                    self.recipes[position].beat = Beat::random(&mut self.rng, now);
                }
                return self.add(position);
            }
        };
        assert!(
            !matches!(result, Err(Error::Busy(_) | Error::Unavailable(_) | Error::Unusable(_))),
            "{result:?}"
        );
    }

    /// Once faults stop, all that was fired finishes, and every schedule keeps time again.
    fn check_progress(&mut self) {
        self.is_calm = true;
        self.processes.iter().for_each(|process| *lock(&process.faults) = Faults::default());
        self.start_process();
        let before = self.schedules();
        for name in before.iter().filter_map(|schedule| schedule.name.as_deref()) {
            self.control.resume(name).unwrap();
        }
        // Cron waits for a clock that was set back to pass its last tick again.
        let planned = before
            .iter()
            .filter_map(|schedule| schedule.state.plan)
            .map(|plan| plan.tick - self.clocks.wall())
            .max();
        self.run_for(CALM + planned.unwrap_or_default().max(Span::ZERO));

        let now = self.clocks.wall();
        for schedule in self.schedules() {
            assert!(schedule.name.is_some(), "a removed schedule lingers");
            let (name, history) = (schedule.name(), self.history(&schedule));
            let stuck = history
                .iter()
                .find(|run| !run.state.is_finished() && run.fired_at < now - Span::SECOND);
            assert_eq!(stuck, None, "{name} made no progress: {:?}", schedule.state);
            assert!(
                schedule.next().is_none_or(|plan| plan.due() > now - Span::SECOND),
                "{name} is overdue"
            );
            let is_recent = |run: &Run| {
                run.state == RunState::Succeeded && run.fired_at > now - Span::SECOND * 12
            };
            let is_one_off = schedule.definition.timing.spec().starts_with("once");
            assert!(
                is_one_off || history.iter().any(is_recent),
                "{name} has stopped running: {:?}",
                schedule.state
            );
        }
    }
}
