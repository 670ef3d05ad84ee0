//! One connection, driven by the calling thread, with a time limit on every call.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};
use tokio_postgres::Client;

use super::connect::{Notify, Session, connect};
use super::{Failure, Server};
use crate::store::{Role, WaitCallback};

const CALL_BACK_EVERY: Duration = Duration::from_millis(25);

pub struct Link {
    /// `None` only while it is dropped.
    parts: Option<(Session, Runtime)>,
    pid: u32,
    /// Marks this connection's own notifications.
    pub signature: String,
    notified: Arc<AtomicBool>,
    on_wait: WaitCallback,
}

impl Link {
    pub fn connect(server: &Server, role: Role, on_wait: WaitCallback) -> Result<Link, Failure> {
        let runtime =
            Builder::new_current_thread().enable_all().thread_keep_alive(Duration::ZERO).build();
        let runtime = runtime.map_err(|error| Failure::Broken(error.to_string()))?;
        let (signature, notified) = (
            format!("{}-{}", std::process::id(), fastrand::u64(..)),
            Arc::new(AtomicBool::new(false)),
        );
        let (own, flag) = (signature.clone(), notified.clone());
        let notify: Notify = Arc::new(move |payload| {
            flag.fetch_or(payload != own, Relaxed);
        });
        let must_write = matches!(role, Role::Engine { .. });
        let connecting =
            async { connect(server, must_write, notify).await.map_err(Failure::Broken) };
        // Connecting keeps time limits of its own.
        match within(&runtime, Duration::MAX, &on_wait, connecting) {
            Ok(session) => {
                let parts = Some((session, runtime));
                Ok(Link { parts, pid: std::process::id(), signature, notified, on_wait })
            }
            Err(failure) => {
                shut_down(runtime);
                Err(failure)
            }
        }
    }

    fn parts(&self) -> &(Session, Runtime) {
        self.parts.as_ref().expect("it is not being dropped")
    }

    /// The database's encoding, as the server announced it.
    pub fn encoding(&self) -> Option<&str> {
        self.parts().0.encoding.as_deref()
    }

    /// Subscribes to the store's notifications, unless a pooler shares the session with others.
    pub fn listen(&self, server: &Server, limit: Duration) -> Result<(), Failure> {
        if server.own_session.map_or_else(|| self.is_direct(limit), Ok)? {
            let listen = format!("LISTEN \"{}\"", server.schema);
            self.call(limit, |client| client.batch_execute(&listen))?;
        }
        Ok(())
    }

    /// A pooler that moves clients between backends cannot announce the pid of any one of them.
    fn is_direct(&self, limit: Duration) -> Result<bool, Failure> {
        let row =
            self.call(limit, |client| client.query_typed_one("SELECT pg_backend_pid()", &[]))?;
        Ok(Some(row.try_get(0)?) == self.parts().0.announced_pid)
    }

    pub fn call<'a, T, F>(
        &'a self,
        limit: Duration,
        work: impl FnOnce(&'a Client) -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, tokio_postgres::Error>>,
    {
        let (session, runtime) = self.parts();
        within(runtime, limit, &self.on_wait, work(&session.client))
    }

    /// Reads whatever the server has sent, without waiting, and says whether the link is still up.
    pub fn is_usable(&self) -> bool {
        let Some((session, runtime)) =
            self.parts.as_ref().filter(|_| self.pid == std::process::id())
        else {
            return false;
        };
        // The first turn polls the socket, and the second runs the task that reads it.
        runtime.block_on(async {
            tokio::task::yield_now().await;
            tokio::task::yield_now().await;
        });
        !session.client.is_closed()
    }

    pub fn take_notification(&self) -> bool {
        self.notified.swap(false, Relaxed)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let Some((session, runtime)) = self.parts.take() else { return };
        if self.pid != std::process::id() {
            // A forked child shares the socket and the poller with its parent, and must leave both be.
            return std::mem::forget((session, runtime));
        }
        drop(session);
        shut_down(runtime);
    }
}

fn shut_down(runtime: Runtime) {
    // One turn lets each connection say goodbye.
    runtime.block_on(tokio::task::yield_now());
    runtime.shutdown_background();
}

fn within<T, E: Into<Failure>>(
    runtime: &Runtime,
    limit: Duration,
    on_wait: &WaitCallback,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, Failure> {
    let (asked, mut work) = (Instant::now(), pin!(work));
    while asked.elapsed() < limit {
        match runtime.block_on(async { tokio::time::timeout(CALL_BACK_EVERY, &mut work).await }) {
            Ok(result) => return result.map_err(Into::into),
            Err(_) => on_wait(),
        }
    }
    Err(Failure::Broken(format!("timed out: the server did not answer within {limit:?}")))
}
