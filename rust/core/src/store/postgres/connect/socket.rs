//! Opens TCP and Unix sockets.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, lookup_host};

use super::host::Host;
use super::options::Options;
use super::stream::Io;
use crate::error::Checked;

/// The system's two hours would leave an idle connection to a lost server open for that long.
const KEEPALIVES_IDLE: u32 = 30;

pub struct Tcp {
    keepalive: Option<TcpKeepalive>,
    #[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux has the setting"))]
    user_timeout: Option<Duration>,
}

impl Tcp {
    /// A zero leaves a setting to the system.
    pub fn read(options: &mut Options) -> Checked<Tcp> {
        let mut keepalive = TcpKeepalive::new();
        if let idle @ 1.. = options.number("keepalives_idle")?.unwrap_or(KEEPALIVES_IDLE) {
            keepalive = keepalive.with_time(Duration::from_secs(idle.into()));
        }
        if let Some(interval @ 1..) = options.number("keepalives_interval")? {
            keepalive = keepalive.with_interval(Duration::from_secs(interval.into()));
        }
        if let Some(count @ 1..) = options.number("keepalives_count")? {
            keepalive = keepalive.with_retries(count);
        }
        let user_timeout = options.number("tcp_user_timeout")?;
        Ok(Tcp {
            keepalive: (options.number("keepalives")? != Some(0)).then_some(keepalive),
            user_timeout: user_timeout.map(|millis| Duration::from_millis(millis.into())),
        })
    }

    async fn connect(&self, address: SocketAddr) -> io::Result<Box<dyn Io>> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let socket = SockRef::from(&stream);
        if let Some(keepalive) = &self.keepalive {
            socket.set_tcp_keepalive(keepalive).map_err(|error| {
                io::Error::other(format!("the system refuses the keepalives options: {error}"))
            })?;
        }
        #[cfg(target_os = "linux")]
        if self.user_timeout.is_some() {
            socket.set_tcp_user_timeout(self.user_timeout)?;
        }
        Ok(Box::new(stream))
    }
}

pub enum Endpoint {
    Tcp(SocketAddr),
    Unix(String),
}

impl Endpoint {
    pub async fn resolve(host: &Host) -> Checked<Vec<Endpoint>> {
        if let Some(address) = host.address {
            return Ok(vec![Endpoint::Tcp((address, host.port).into())]);
        }
        if host.is_socket() {
            return Ok(vec![Endpoint::Unix(format!("{}/.s.PGSQL.{}", host.name, host.port))]);
        }
        let addresses =
            lookup_host((host.name.as_str(), host.port)).await.map_err(cannot_connect)?;
        Ok(addresses.map(Endpoint::Tcp).collect())
    }

    pub async fn connect(&self, tcp: &Tcp) -> Checked<Box<dyn Io>> {
        let connected = match self {
            Endpoint::Tcp(address) => tcp.connect(*address).await,
            Endpoint::Unix(path) => connect_unix(path).await,
        };
        connected.map_err(cannot_connect)
    }
}

fn cannot_connect(error: io::Error) -> String {
    format!("error connecting to server: {error}")
}

#[cfg(unix)]
async fn connect_unix(path: &str) -> io::Result<Box<dyn Io>> {
    let path = path.strip_prefix('@').map_or(path.into(), |name| format!("\0{name}"));
    Ok(Box::new(tokio::net::UnixStream::connect(path).await?))
}

#[cfg(not(unix))]
async fn connect_unix(_path: &str) -> io::Result<Box<dyn Io>> {
    Err(io::Error::other("a socket folder as host is not supported on this system"))
}
