//! One connection, driven by the calling thread, with a time limit on every call.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};
use tokio_postgres::config::SslMode;
use tokio_postgres::{AsyncMessage, Client};

use super::{Failure, Server};
use crate::store::Duty;

const CONNECT_WITHIN: Duration = Duration::from_secs(8);

const DUTY_EVERY: Duration = Duration::from_millis(25);

pub struct Link {
    /// `None` only while it is dropped.
    parts: Option<(Client, Runtime)>,
    pid: u32,
    /// Marks this connection's own notifications.
    pub signature: String,
    notified: Arc<AtomicBool>,
    duty: Duty,
}

impl Link {
    pub fn connect(server: &Server, duty: Duty) -> Result<Link, Failure> {
        let runtime =
            Builder::new_current_thread().enable_all().thread_keep_alive(Duration::ZERO).build();
        let runtime = runtime.map_err(|error| Failure::Broken(error.to_string()))?;
        let tls = server.tls.connector().map_err(Failure::Broken)?;
        let connecting = async {
            match server.config.connect(tls.clone()).await {
                // As in libpq, `prefer` goes on without TLS if the handshake fails.
                Err(error)
                    if server.config.get_ssl_mode() == SslMode::Prefer
                        && error.to_string().contains("TLS") =>
                {
                    server.config.clone().ssl_mode(SslMode::Disable).connect(tls).await
                }
                result => result,
            }
        };
        let (client, mut connection) = match within(&runtime, CONNECT_WITHIN, &duty, connecting) {
            Ok(connected) => connected,
            Err(failure) => {
                runtime.shutdown_background();
                return Err(Failure::Broken(failure.into_cause()));
            }
        };

        let (signature, notified) = (
            format!("{}-{}", std::process::id(), fastrand::u64(..)),
            Arc::new(AtomicBool::new(false)),
        );
        let (own, flag) = (signature.clone(), notified.clone());
        runtime.spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                if matches!(message, AsyncMessage::Notification(note) if note.payload() != own) {
                    flag.store(true, Relaxed);
                }
            }
        });
        Ok(Link {
            parts: Some((client, runtime)),
            pid: std::process::id(),
            signature,
            notified,
            duty,
        })
    }

    pub fn call<'a, T, F>(
        &'a self,
        limit: Duration,
        work: impl FnOnce(&'a Client) -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, tokio_postgres::Error>>,
    {
        let (client, runtime) = self.parts.as_ref().expect("it is not being dropped");
        within(runtime, limit, &self.duty, work(client))
    }

    /// Reads whatever the server has sent, without waiting, and says whether the link is still up.
    pub fn is_usable(&self) -> bool {
        let Some((client, runtime)) =
            self.parts.as_ref().filter(|_| self.pid == std::process::id())
        else {
            return false;
        };
        // The first turn polls the socket, and the second runs the task that reads it.
        runtime.block_on(async {
            tokio::task::yield_now().await;
            tokio::task::yield_now().await;
        });
        !client.is_closed()
    }

    pub fn take_notification(&self) -> bool {
        self.notified.swap(false, Relaxed)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let Some((client, runtime)) = self.parts.take() else { return };
        if self.pid != std::process::id() {
            // A forked child shares the socket and the poller with its parent, and must leave both be.
            return std::mem::forget((client, runtime));
        }
        drop(client);
        // One turn lets the connection say goodbye.
        runtime.block_on(tokio::task::yield_now());
        runtime.shutdown_background();
    }
}

fn within<T>(
    runtime: &Runtime,
    limit: Duration,
    duty: &Duty,
    work: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> Result<T, Failure> {
    let (asked, mut work) = (Instant::now(), pin!(work));
    while asked.elapsed() < limit {
        match runtime.block_on(async { tokio::time::timeout(DUTY_EVERY, &mut work).await }) {
            Ok(result) => return Ok(result?),
            Err(_) => duty(),
        }
    }
    Err(Failure::Broken(format!("timed out: the server did not answer within {limit:?}")))
}
