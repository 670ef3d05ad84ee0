//! Finds a server among the hosts, and among each host's addresses.

use std::cell::OnceCell;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, timeout, timeout_at};

use super::host::Host;
use super::server::Server;
use super::session::{Notify, Session};
use super::socket::Endpoint;
use super::target::{Fit, Target};
use crate::error::Checked;

/// For all hosts together, unless `connect_timeout` is given.
const CONNECT_WITHIN: Duration = Duration::from_secs(8);
/// How long an attempt has to itself, before the next one starts beside it.
const HEAD_START: Duration = Duration::from_secs(2);

pub async fn connect(server: &Server, must_write: bool, notify: Notify) -> Checked<Session> {
    let search = Search {
        server,
        target: if must_write { server.target.for_writing()? } else { server.target },
        notify,
        deadline: Instant::now() + CONNECT_WITHIN,
        last_resort: OnceCell::new(),
    };
    let hosts = server.hosts.iter().collect();
    let found = search.first_of(hosts, |host| search.try_host(host)).await;
    found.or_else(|causes| search.last_resort.into_inner().ok_or(causes))
}

struct Search<'a> {
    server: &'a Server,
    target: Target,
    notify: Notify,
    deadline: Instant,
    last_resort: OnceCell<Session>,
}

impl Search<'_> {
    async fn try_host(&self, host: &Host) -> Checked<Session> {
        let found = async {
            let endpoints = self.in_time(Endpoint::resolve(host)).await?;
            self.first_of(endpoints, |it| self.in_time(self.try_endpoint(host, it))).await
        };
        found.await.map_err(|cause| match self.server.hosts.len() {
            1 => cause,
            _ => format!("{host}: {cause}"),
        })
    }

    async fn try_endpoint(&self, host: &Host, endpoint: Endpoint) -> Checked<Session> {
        let session = Session::open(self.server, host, &endpoint, &self.notify).await?;
        // With one host and no wish, the question is not worth a round trip.
        let has_choice = self.server.hosts.len() > 1 || self.server.target != Target::Any;
        if !has_choice && !session.claims_standby {
            return Ok(session);
        }
        let kind = session.kind().await?;
        match self.target.fit(kind) {
            Fit::Good => return Ok(session),
            Fit::LastResort => drop(self.last_resort.set(session)),
            Fit::Bad => {}
        }
        Err(kind.describe().into())
    }

    /// The first attempt to succeed, or else what went wrong with each.
    ///
    /// With `connect_timeout` they take turns, as in libpq. Without it, a slow one is left running
    /// beside the next. So a silent host costs little, and a slow one still has the whole time.
    async fn first_of<T, F: Future<Output = Checked<Session>>>(
        &self,
        mut candidates: Vec<T>,
        attempt: impl Fn(T) -> F,
    ) -> Checked<Session> {
        if self.server.shuffle_hosts {
            // Forked workers inherit the generator's state.
            let seed = fastrand::u64(..) ^ u64::from(std::process::id());
            fastrand::Rng::with_seed(seed).shuffle(&mut candidates);
        }
        let time_left = self.deadline.saturating_duration_since(Instant::now());
        let head_start = match self.server.connect_timeout {
            Some(_) => Duration::MAX,
            None => HEAD_START.min(time_left / (candidates.len() as u32 + 1)),
        };
        let mut waiting = candidates.into_iter().map(attempt);
        let (mut running, mut causes) = (FuturesUnordered::new(), Vec::new());
        loop {
            running.extend(waiting.next());
            match timeout(head_start.max(Duration::from_millis(10)), running.next()).await {
                Ok(Some(Ok(session))) => return Ok(session),
                Ok(Some(Err(cause))) if !causes.contains(&cause) => causes.push(cause),
                Ok(None) => return Err(causes.join("; ")),
                _ => {}
            }
        }
    }

    async fn in_time<T>(&self, work: impl Future<Output = Checked<T>>) -> Checked<T> {
        let (limit, deadline) = match self.server.connect_timeout {
            Some(limit) => (limit, Instant::now() + limit),
            None => (CONNECT_WITHIN, self.deadline),
        };
        let late = |_| format!("timed out: the server did not answer within {limit:?}");
        timeout_at(deadline, work).await.map_err(late)?
    }
}
