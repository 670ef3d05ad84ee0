//! From a connection string to a session, by libpq's rules.
//!
//! The driver reads only some of libpq's options, and reads some of those differently. So it is
//! handed an open stream, and does only the login and the queries.

mod certificate;
mod chain;
mod environment;
mod failover;
mod greeting;
mod host;
mod options;
mod passfile;
mod server;
mod service;
mod session;
mod socket;
mod stream;
mod syntax;
mod target;
mod tls;

pub(super) use self::failover::connect;
pub use self::options::is_option;
pub use self::server::Server;
pub(super) use self::session::{Notify, Session};
