//! Reads the store from outside, and checks that its tables agree with one another.

use std::collections::BTreeSet;

use zenzip_core::repository::find::Find;
use zenzip_core::repository::session::Session;
use zenzip_core::run::{ClaimId, RunId};
use zenzip_core::schedule::{History, Schedule};
use zenzip_core::store::{Access, Lock, Query, Sequence};

pub struct Inspector(pub Session);

impl Inspector {
    /// Removed ones are among them while they have runs.
    pub fn schedules(&mut self) -> Vec<Schedule> {
        let read = self.0.with(Access::Read, |batch| {
            let query = Query::new("SELECT id FROM cron_schedule ORDER BY id", &[]);
            let ids = batch.txn.collect(query, |row| row.int(0))?;
            batch.load(Find::Ids(&ids), Lock::None)?;
            Ok(batch.entries.drain(..).map(|entry| entry.schedule).collect())
        });
        read.unwrap()
    }

    pub fn claims(&mut self) -> BTreeSet<ClaimId> {
        let running = self.0.with(Access::Read, |batch| batch.running()).unwrap();
        running.iter().map(|stored| stored.run.claim_id()).collect()
    }

    pub fn last_run(&mut self) -> RunId {
        self.0.with(Access::Read, |batch| batch.txn.last_id(Sequence::Runs)).unwrap()
    }

    pub fn count(&mut self, from: &str) -> usize {
        let sql = format!("SELECT count(*) FROM {from}");
        self.0.with(Access::Read, |batch| batch.txn.number(&sql, &[])).unwrap().unwrap() as usize
    }

    /// Each schedule knows exactly which runs it has, and no row is left without an owner.
    pub fn check_tables(&mut self) {
        assert_eq!(self.0.unreadable.iter().next(), None);
        let mut pages = 0;
        for schedule in self.schedules() {
            let (id, counts, history) =
                (schedule.id.schedule().unwrap(), schedule.counts(), &schedule.state.history);
            let stored = ["state = 5", "state = 6", "state < 5"]
                .map(|state| self.count(&format!("cron_run WHERE schedule = {id} AND {state}")));
            let known =
                [counts.pending(), counts.running(), history.iter().map(History::count).sum()];
            assert_eq!(
                known, stored,
                "{} miscounts its pending, running or finished runs",
                schedule.name
            );
            pages += history.iter().map(|it| it.pages.clone().count()).sum::<usize>();
        }
        assert_eq!(self.count("cron_history"), pages);
        for leak in [
            "cron_run WHERE schedule NOT IN (SELECT id FROM cron_schedule) AND schedule IS NOT NULL",
            "cron_attempt WHERE run NOT IN (SELECT id FROM cron_run)",
            "cron_output WHERE run NOT IN (SELECT id FROM cron_run)",
        ] {
            assert_eq!(self.count(leak), 0, "{leak}");
        }
    }
}
