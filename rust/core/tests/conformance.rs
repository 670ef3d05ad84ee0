//! What every store must do. PostgreSQL takes part if `ZENZIP_TEST_POSTGRES` names a server.

use std::sync::Barrier;

use zenzip_core::clock::Clock;
use zenzip_core::error::{Error, Result};
use zenzip_core::store::{
    Access, Address, Lock, Param, Query, Role, Sequence, Store, Txn, Verb, Write,
};
use zenzip_core::time::{Span, Time};

const fn on_workers(verb: Verb, columns: &'static [&'static str]) -> Write {
    Write { verb, table: "cron_worker", keys: &["id"], columns }
}

static INSERT: Write = on_workers(Verb::Insert, &["lease_until", "lease", "cancellations", "info"]);
static UPSERT: Write = on_workers(Verb::Upsert, INSERT.columns);
static SET_CANCELLATIONS: Write = on_workers(Verb::Update, &["cancellations"]);
static DELETE: Write = on_workers(Verb::Delete, &[]);

fn open(address: &Address) -> Box<dyn Store> {
    address.store(Role::Engine { lease: Span::MINUTE }, &Clock::system(None))
}

fn retry_while_busy<T>(
    store: &mut Box<dyn Store>,
    access: Access,
    work: impl Fn(&mut dyn Txn) -> Result<T>,
) -> T {
    loop {
        match store.with(access, &work) {
            Err(Error::Busy(_)) => {}
            result => return result.unwrap(),
        }
    }
}

fn row(id: i64, cancellations: i64, info: &str) -> [Param<'_>; 5] {
    [id.into(), 0_i64.into(), 0_i64.into(), cancellations.into(), info.into()]
}

fn rows(txn: &mut dyn Txn) -> Result<Vec<(i64, i64, String)>> {
    let query = Query::new("SELECT id, cancellations, info FROM cron_worker ORDER BY id", &[]);
    txn.collect(query, |row| Ok((row.int(0)?, row.int(1)?, row.text(2)?.into())))
}

fn writes_apply_in_order_and_keep_text_as_text(address: &Address) {
    let text = "'); DROP TABLE cron_worker; -- $1 cron_run \"é\" {a,b} \\ NULL";
    let seen = retry_while_busy(&mut open(address), Access::Write, |txn| {
        txn.write(&INSERT, &[row(1, 0, "a"), row(2, 0, "b"), row(3, 0, "c")].concat())?;
        txn.write(&UPSERT, &[row(2, 5, text), row(i64::MAX, i64::MIN, "")].concat())?;
        txn.write(&SET_CANCELLATIONS, &[1_i64.into(), 9_i64.into()])?;
        txn.write(&DELETE, &[3_i64.into()])?;
        rows(txn)
    });
    assert_eq!(
        seen,
        [(1, 9, "a".into()), (2, 5, text.into()), (i64::MAX, i64::MIN, String::new())]
    );
    assert_eq!(retry_while_busy(&mut open(address), Access::Read, rows), seen);
}

fn a_failed_transaction_leaves_nothing(address: &Address) {
    let mut store = open(address);
    let failed = store.with(Access::Write, |txn| {
        txn.write(&INSERT, &Vec::from_iter((0..12_000).flat_map(|id| row(id, 0, ""))))?;
        assert_eq!(rows(txn)?.len(), 12_000);
        Err::<(), _>(Error::Invalid("changed my mind".into()))
    });
    assert_eq!(failed, Err(Error::Invalid("changed my mind".into())));
    assert_eq!(retry_while_busy(&mut store, Access::Read, rows), []);
}

fn a_list_selects_each_of_its_items(address: &Address) {
    let found = retry_while_busy(&mut open(address), Access::Write, |txn| {
        txn.write(&INSERT, &[row(1, 0, "a"), row(2, 0, "b"), row(3, 0, "c")].concat())?;
        let mut ids = |sql, list| txn.collect(Query::new(sql, &[list]), |row| row.int(0));
        let by_id = ids(
            "SELECT id FROM cron_worker WHERE id = ANY($1) ORDER BY id",
            Param::Ints(&[1, 3, 7]),
        )?;
        Ok((
            by_id,
            ids("SELECT id FROM cron_worker WHERE info = ANY($1)", Param::Texts(&["b", "z"]))?,
        ))
    });
    assert_eq!(found, (vec![1, 3], vec![2]));
}

/// Four connections each add one, 25 times over, under the lock that `hold` takes.
fn count_together(address: &Address, hold: impl Fn(&mut dyn Txn) -> Result<Option<i64>> + Sync) {
    retry_while_busy(&mut open(address), Access::Write, |txn| txn.write(&UPSERT, &row(1, 0, "")));
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let mut store = open(address);
                let add_one = |txn: &mut dyn Txn| match hold(txn)? {
                    Some(cancellations) => {
                        txn.write(&SET_CANCELLATIONS, &[1_i64.into(), (cancellations + 1).into()])
                    }
                    None => Err(Error::Busy("another has it".into())),
                };
                (0..25).for_each(|_| retry_while_busy(&mut store, Access::Write, add_one));
            });
        }
    });
    assert_eq!(retry_while_busy(&mut open(address), Access::Read, rows)[0].1, 100);
}

fn locks_exclude_one_another(address: &Address) {
    let cancellations = |txn: &mut dyn Txn, lock| {
        let query =
            Query::new("SELECT cancellations FROM cron_worker WHERE id = 1", &[]).locking(lock);
        Ok(txn.collect(query, |row| row.int(0))?.pop())
    };
    for lock in [Lock::Wait, Lock::Skip] {
        count_together(address, |txn| cancellations(txn, lock));
    }
    for wait in [true, false] {
        count_together(address, |txn| {
            if txn.lock("count", wait)? { cancellations(txn, Lock::None) } else { Ok(None) }
        });
    }
}

fn many_can_create_it_at_once_and_ids_never_repeat(address: &Address) {
    let together = Barrier::new(8);
    let mut ids = std::thread::scope(|scope| {
        let take = || {
            together.wait();
            retry_while_busy(&mut open(address), Access::Write, |txn| {
                txn.new_ids(Sequence::Runs, 3)
            })
        };
        let threads = Vec::from_iter((0..8).map(|_| scope.spawn(take)));
        Vec::from_iter(threads.into_iter().flat_map(|thread| thread.join().unwrap()))
    });
    ids.sort_unstable();
    assert_eq!(ids, Vec::from_iter(1..=24));
    let next = retry_while_busy(&mut open(address), Access::Write, |txn| {
        txn.use_ids_up_to(Sequence::Runs, 500)?;
        txn.use_ids_up_to(Sequence::Runs, 400)?;
        Ok((
            txn.new_ids(Sequence::Runs, 1)?,
            txn.last_id(Sequence::Runs)?,
            txn.last_id(Sequence::Schedules)?,
        ))
    });
    assert_eq!(next, (vec![501], 501, 0));
}

fn another_connections_news_is_noticed(address: &Address) {
    let (mut watcher, mut writer) = (open(address), open(address));
    watcher.changed().unwrap();
    retry_while_busy(&mut watcher, Access::ReadOnce, rows);
    retry_while_busy(&mut writer, Access::Write, |txn| {
        txn.announce();
        txn.make_durable();
        txn.write(&INSERT, &row(1, 0, ""))
    });
    // Sooner than the poll that backs up notifications.
    let asked = std::time::Instant::now();
    while !watcher.changed().unwrap() {
        assert!(asked.elapsed().as_millis() < 1_000, "it went unnoticed");
    }
    retry_while_busy(&mut watcher, Access::ReadOnce, rows);
    assert!(!watcher.changed().unwrap());
}

fn its_clock_is_in_microseconds(address: &Address) {
    let read = retry_while_busy(&mut open(address), Access::ReadOnce, |txn| {
        txn.number("SELECT cron_now()", &[])
    });
    assert!((Time(read.unwrap()) - Clock::system(None).wall()).abs() < Span::MINUTE * 5);
}

fn on_postgres(check: fn(&Address)) {
    let Ok(url) = std::env::var("ZENZIP_TEST_POSTGRES") else {
        assert!(
            std::env::var_os("ZENZIP_TEST_STRICT").is_none(),
            "no PostgreSQL server to test against"
        );
        return println!("skipped: ZENZIP_TEST_POSTGRES is unset");
    };
    let (joint, schema) =
        (if url.contains('?') { '&' } else { '?' }, format!("test_{}", fastrand::u64(..)));
    let address = Address::parse(&format!("{url}{joint}schema={schema}")).unwrap();
    check(&address);
    retry_while_busy(&mut open(&address), Access::WriteOnce, |txn| {
        txn.number(&format!("DROP SCHEMA {schema} CASCADE"), &[])
    });
}

macro_rules! on_every_store {
    ($($check:ident,)*) => {$(
        mod $check {
            use super::*;

            #[test]
            fn in_memory() {
                $check(&Address::parse(":memory:").unwrap());
            }

            #[test]
            fn in_a_file() {
                let folder = tempfile::tempdir().unwrap();
                $check(&Address::file(folder.path().join("store.db")).unwrap());
            }

            #[test]
            fn in_postgres() {
                on_postgres($check);
            }
        }
    )*};
}

on_every_store! {
    writes_apply_in_order_and_keep_text_as_text,
    a_failed_transaction_leaves_nothing,
    a_list_selects_each_of_its_items,
    locks_exclude_one_another,
    many_can_create_it_at_once_and_ids_never_repeat,
    another_connections_news_is_noticed,
    its_clock_is_in_microseconds,
}
