//! The processes, the people who steer them, and the things that go wrong.

mod ending;

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use zenzip_core::clock::{Clock, Source};
use zenzip_core::control::{Control, Pruning, Until};
use zenzip_core::engine::Declarations;
use zenzip_core::engine::{Drive, Engine, Settings};
use zenzip_core::error::Error;
use zenzip_core::event::{Channel, EventKind};
use zenzip_core::note::Asker;
use zenzip_core::repository::runs::Filter;
use zenzip_core::repository::session::Session;
use zenzip_core::run::{Record, Run, RunId};
use zenzip_core::schedule::Owner;
use zenzip_core::store::{Address, Role};
use zenzip_core::time::{Span, Time};
use zenzip_core::worker::Executor;
use zenzip_core::{lock, os};

use crate::audit::{Audit, Coverage};
use crate::faults::{Clocks, Faults, Faulty};
use crate::inspect::Inspector;
use crate::process::Process;
use crate::schedules::{
    Beat, GROUP, GROUP_LIMIT, HANDLER, Recipe, Season, random_args, random_one_off,
};

pub const LEASE: Span = Span::millis(3_000);
const STORM: Span = Span::millis(60_000);
const EVERYTHING: usize = 100_000;

pub struct World {
    rng: Rng,
    clocks: Arc<Clocks>,
    address: Address,
    control: Control,
    inspector: Inspector,
    season: Season,
    recipes: Vec<Recipe>,
    processes: Vec<Process>,
    audit: Audit,
    may_go_back: bool,
    has_listeners: bool,
    last_jump: Time,
    has_redeployed: bool,
    is_calm: bool,
}

impl World {
    pub fn new(seed: u64) -> World {
        let mut rng = Rng::with_seed(seed);
        let season = Season::random(&mut rng);
        let start = season.across - Time(rng.i64(0..60_000_000));
        let clocks = Arc::new(Clocks(Mutex::new((Time(0), start))));
        let address = Address::parse(":memory:").unwrap();
        let mut session = || {
            let clock = Clock::new(clocks.clone(), None);
            Session::new(address.store(Role::Control { create: true }, &clock), clock, rng.fork())
        };
        let (control, observer) = (Control::new(session(), os::Process::default()), session());
        let schedules = (0..rng.usize(2..6))
            .map(|n| Recipe::random(format!("s{n}"), n > 2, &mut rng, clocks.wall(), &season));
        let schedules = Vec::from_iter(schedules);
        World {
            recipes: schedules,
            may_go_back: rng.u8(..3) == 0,
            has_listeners: rng.bool(),
            rng,
            clocks,
            address,
            control,
            inspector: Inspector(observer),
            season,
            processes: Vec::new(),
            audit: Audit::default(),
            last_jump: Time::MIN,
            has_redeployed: false,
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
            if self.rng.u8(..10) == 0 {
                self.inspector.check_tables();
            }
        }
        self.check_progress();
        self.check_history();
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

            let last_run = self.inspector.last_run();
            process.act(now, self.is_calm, &mut self.rng, &mut self.audit);
            let has_started_one =
                process.handlers.last().is_some_and(|handler| handler.started == now);
            self.processes.retain(|process| !process.is_gone());
            // A survivor puts its own timing back, and one that rejoins stores what was pruned.
            if self.has_redeployed || self.audit.coverage.get("pruned") > Some(&0) {
                self.note_timings_since(last_run);
            }
            if has_started_one {
                self.audit.check_limits(&self.processes, &self.inspector.claims());
            }
        }
        lock(&self.clocks.0).0 = end;
    }

    /// Oldest first.
    fn history(&self, name: Option<&str>) -> Vec<Run> {
        let records = self.control.history(name, &Filter::any(EVERYTHING)).unwrap();
        records.into_iter().rev().map(|record| record.run).collect()
    }

    fn note_timings(&mut self) {
        self.note_timings_since(RunId::MAX);
    }

    /// Runs after `certain` may be from before a change of timing, or from after it.
    fn note_timings_since(&mut self, certain: RunId) {
        let (schedules, last_run) = (self.inspector.schedules(), self.inspector.last_run());
        for schedule in &schedules {
            self.audit.note_timing(schedule, self.clocks.wall(), certain, last_run);
        }
        let exists = |owner: &Owner| {
            owner.schedule().is_none() || schedules.iter().any(|it| it.id == *owner)
        };
        self.audit.requested.retain(|_, (owner, _)| exists(owner));
    }

    fn note_request(&mut self, name: &str, id: RunId, args: Option<Arc<str>>) {
        let owner =
            self.inspector.schedules().into_iter().find(|it| *it.name == *name).map(|it| it.id);
        self.audit.requested.insert(id, (owner.unwrap_or(Owner::OneOff(id)), args));
    }

    fn enqueue(&mut self) {
        let one_offs =
            Vec::from_iter((0..self.rng.usize(1..4)).map(|_| random_one_off(&mut self.rng)));
        let last_run = self.inspector.last_run();
        for (one_off, Record { run, .. }) in
            one_offs.iter().zip(self.control.enqueue(&one_offs).unwrap())
        {
            let is_new = run.id > last_run && !self.audit.requested.contains_key(&run.id);
            assert!(is_new || one_off.unique.is_some());
            self.audit.count("duplicate", u64::from(!is_new));
            if is_new {
                self.note_request(HANDLER, run.id, one_off.args.clone());
                self.audit.count("enqueued in all", 1);
            }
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
        let kinds = [EventKind::Failed, EventKind::Recovered, EventKind::Missed, EventKind::Late];
        let listeners = (kinds.into_iter().filter(|_| self.has_listeners))
            .map(|kind| (Channel::Listeners(kind).handler(), Executor::Listener));
        let declarations = Declarations {
            declared: declared
                .iter()
                .map(|schedule| (schedule.declaration(), schedule.kind))
                .collect(),
            handlers: handler.into_iter().chain(listeners).collect(),
        };
        let settings = Settings {
            scheduler_tick: Span::millis(250),
            lease: LEASE,
            threads: rng.usize(1..5),
            tasks: rng.usize(1..5),
            history: None,
            ping: None,
            sends_messages: false,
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
            declared,
            listeners: Vec::new(),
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
        let mut some_run = |name| {
            let runs = control.history(Some(name), &Filter::any(3));
            runs.map(|runs| self.rng.choice(runs).map(|record| record.run))
        };
        let (of_schedule, one_off) = (some_run(&name), some_run(HANDLER));
        let some_run = if self.rng.u8(..4) == 0 { one_off } else { of_schedule }.ok().flatten();
        let asker = &Asker { by: Some("simulation".into()), reason: None };
        let result = match self.rng.u8(..16) {
            0 if self.rng.u8(..4) == 0 => control.pause_all(Until::After(Span::SECOND * 10), asker),
            0 => control.pause(&name, Until::Resumed, asker),
            1 if self.rng.u8(..4) == 0 => control.resume_all(self.rng.bool()).map(drop),
            1 | 2 => control.resume(&name, self.rng.bool()),
            3 | 4 => {
                let args = random_args(&mut self.rng);
                let triggered = control.trigger(&name, Some(&args), asker);
                triggered.map(|it| self.note_request(&name, it.run.id, Some(args.into())))
            }
            5 => {
                let start = now - Span::SECOND * self.rng.i64(100..300);
                let ids = control.backfill(&name, start, now - Span::SECOND * 90, asker);
                ids.map(|ids| {
                    self.audit.count("long queue", u64::from(ids.len() > 100));
                    ids.last().into_iter().for_each(|id| self.note_request(&name, *id, None));
                })
            }
            6 | 7 => some_run.map_or(Ok(()), |run| control.cancel(run.id, asker).map(drop)),
            12 => some_run.map_or(Ok(()), |run| {
                let again = self.control.rerun(run.id, asker)?;
                assert_eq!(again.run.scheduled_at, run.scheduled_at);
                self.note_request(&again.schedule, again.run.id, run.args);
                Ok(())
            }),
            13.. => return self.enqueue(),
            8 => control.remove(&name).map(|()| self.audit.count("removed", 1)),
            9 => control
                .prune(Pruning { older_than: Span::SECOND * 20, prefix: "", is_dry_run: false })
                .map(|names| {
                    self.audit.count("pruned", names.len() as u64);
                    self.excuse_recent_jump();
                }),
            choice => {
                if choice == 10 {
                    self.has_redeployed |= !self.recipes[position].is_added;
                    self.recipes[position].beat = Beat::random(&mut self.rng, now, &self.season);
                }
                return self.add(position);
            }
        };
        assert!(
            !matches!(result, Err(Error::Busy(_) | Error::Unavailable(_) | Error::Unusable(_))),
            "{result:?}"
        );
        self.note_timings();
    }
}
