//! Logs in at one address.

use std::future::poll_fn;
use std::sync::{Arc, OnceLock};

use tokio_postgres::error::SqlState;
use tokio_postgres::tls::ChannelBinding;
use tokio_postgres::{AsyncMessage, Client, Config};

use super::greeting::Greeting;
use super::host::Host;
use super::passfile;
use super::server::Server;
use super::socket::Endpoint;
use super::stream::{Io, Stream};
use super::target::Kind;
use crate::error::Checked;
use crate::store::postgres::Failure;

/// Is called with the payload of each notification.
pub type Notify = Arc<dyn Fn(&str) + Send + Sync>;

pub struct Session {
    pub client: Client,
    /// The pid announced at login. A pooler makes one up.
    pub announced_pid: Option<i32>,
    pub encoding: Option<String>,
    /// What was announced at login. A pooler may repeat it long after a promotion.
    pub(super) claims_standby: bool,
}

impl Session {
    pub(super) async fn open(
        server: &Server,
        host: &Host,
        endpoint: &Endpoint,
        notify: &Notify,
    ) -> Checked<Session> {
        let socket = endpoint.connect(&server.tcp).await?;
        let (io, binding) = server.tls.negotiate(socket, host).await?;
        let may_retry_plain = binding.is_some() && server.tls.is_optional();
        match Session::log_in(server, host, io, binding, notify).await {
            // `pg_hba.conf` may admit this user only without TLS.
            Err(error)
                if may_retry_plain
                    && error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) =>
            {
                let socket = endpoint.connect(&server.tcp).await?;
                let plain = Session::log_in(server, host, socket, None, notify).await;
                plain.map_err(|again| format!("{}; without TLS: {}", cause(error), cause(again)))
            }
            result => result.map_err(cause),
        }
    }

    async fn log_in(
        server: &Server,
        host: &Host,
        io: Box<dyn Io>,
        binding: Option<ChannelBinding>,
        notify: &Notify,
    ) -> Result<Session, tokio_postgres::Error> {
        let (mut config, pid) = (server.login.clone(), Arc::new(OnceLock::new()));
        let no_password = find_password(&mut config, server, host).err();
        let greeting = Greeting::new(server.methods.clone(), no_password, pid.clone());
        let (client, mut connection) = Stream::new(io, binding, greeting).log_in(config).await?;
        let session = Session {
            client,
            announced_pid: pid.get().copied(),
            encoding: connection.parameter("server_encoding").map(String::from),
            claims_standby: connection.parameter("in_hot_standby") == Some("on"),
        };
        let notify = notify.clone();
        tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                if let AsyncMessage::Notification(note) = message {
                    notify(note.payload());
                }
            }
        });
        Ok(session)
    }

    pub(super) async fn kind(&self) -> Checked<Kind> {
        let sql = "SELECT pg_is_in_recovery(), current_setting('transaction_read_only')::boolean";
        let row = self.client.query_typed_one(sql, &[]).await.map_err(cause)?;
        Ok(match (row.try_get(0).map_err(cause)?, row.try_get(1).map_err(cause)?) {
            (true, _) => Kind::Standby,
            (false, true) => Kind::ReadOnlyPrimary,
            (false, false) => Kind::Writable,
        })
    }
}

/// Reads the password file anew for each connection, so that a rotated password is picked up.
fn find_password(config: &mut Config, server: &Server, host: &Host) -> Checked<()> {
    if config.get_password().is_some() {
        return Ok(());
    }
    let file = server.password_file.as_ref().ok_or("none was given")?;
    let user = config.get_user().map(String::from).or_else(|| whoami::username().ok());
    let (user, port) = (user.unwrap_or_default(), host.port.to_string());
    let wanted = [host.name_in_password_file(), &port, config.get_dbname().unwrap_or(&user), &user];
    let password = passfile::look_up(file, wanted);
    config.password(password.map_err(|cause| format!("none was given ({cause})"))?);
    Ok(())
}

fn cause(error: tokio_postgres::Error) -> String {
    Failure::from(error).into_cause()
}
