//! A panic on the engine's thread is never silent.

use std::path::Path;

use zenzip_core::clock::Clock;
use zenzip_core::engine::Declarations;
use zenzip_core::engine::{Drive, Engine, Handle, Settings};
use zenzip_core::error::Result;
use zenzip_core::os::Process;
use zenzip_core::policy::Level;
use zenzip_core::repository::session::{Session, fresh_rng};
use zenzip_core::store::{Access, Address, Role, Store, Txn};
use zenzip_core::time::Span;

/// Sound until the running engine first polls it.
struct Panicky(Box<dyn Store>);

impl Store for Panicky {
    fn changed(&mut self) -> Result<bool> {
        panic!("a planted bug")
    }

    fn transact(
        &mut self,
        access: Access,
        work: &mut dyn FnMut(&mut dyn Txn) -> Result<()>,
    ) -> Result<()> {
        self.0.transact(access, work)
    }

    fn format(&mut self) -> Result<i64> {
        self.0.format()
    }

    fn is_remote(&self) -> bool {
        false
    }

    fn back_up(&mut self, to: &Path) -> Result<()> {
        self.0.back_up(to)
    }
}

#[test]
fn a_panic_is_logged_as_critical_and_kept_for_health() {
    let (clock, lease) = (Clock::system(None), Span::MINUTE);
    let store = Address::parse(":memory:").unwrap().store(Role::Engine { lease }, &clock);
    let session = Session::new(Box::new(Panicky(store)), clock, fresh_rng());
    let settings = Settings {
        scheduler_tick: Span::SECOND,
        lease,
        threads: 1,
        tasks: 1,
        history: None,
        ping: None,
        sends_messages: false,
        limits: [].into(),
        drive: Drive::Timer,
    };
    let mut engine = Engine::new(session, settings, Declarations::default(), Process::current());
    engine.join().unwrap();
    let handle = Handle::spawn(engine).unwrap();

    let (channel, mut logs) = (&handle.remote.dispatcher.logs, Vec::new());
    while channel.wait(None) {
        logs.extend(channel.take());
    }
    let failure = handle.failure().expect("it has failed");
    assert!(failure.contains("a planted bug"), "{failure}");
    assert_eq!(
        Vec::from_iter(logs.iter().map(|log| (log.level, &*log.message))),
        [(Level::Critical, failure)]
    );
}
