//! The open stream that the driver is handed.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, Empty, ReadBuf};
use tokio_postgres::config::{SslMode, SslNegotiation};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};
use tokio_postgres::{Client, Config, Connection};

use super::greeting::Greeting;

pub trait Io: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

pub struct Stream {
    io: Box<dyn Io>,
    /// `None` without TLS, and once the driver has taken it.
    binding: Cell<Option<ChannelBinding>>,
    /// Sees what the server sends before the driver does, until the login is over.
    greeting: Option<Greeting>,
}

impl Stream {
    pub fn new(io: Box<dyn Io>, binding: Option<ChannelBinding>, greeting: Greeting) -> Stream {
        Stream { io, binding: Cell::new(binding), greeting: Some(greeting) }
    }

    /// The driver takes channel binding only from a stream that its own TLS step returned. So this
    /// one, encrypted or not, poses as the result of a direct handshake.
    pub async fn log_in(
        self,
        mut config: Config,
    ) -> Result<(Client, Connection<Empty, Stream>), tokio_postgres::Error> {
        config.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
        config.connect_raw(tokio::io::empty(), self).await
    }
}

impl TlsConnect<Empty> for Stream {
    type Stream = Stream;
    type Error = Infallible;
    type Future = Ready<Result<Stream, Infallible>>;

    fn connect(self, _: Empty) -> Self::Future {
        ready(Ok(self))
    }
}

impl TlsStream for Stream {
    fn channel_binding(&self) -> ChannelBinding {
        self.binding.take().unwrap_or_else(ChannelBinding::none)
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.io).poll_read(cx, buffer))?;
        if let Some(greeting) = self.greeting.take() {
            self.greeting = greeting.read(&buffer.filled()[start..]).map_err(io::Error::other)?;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
