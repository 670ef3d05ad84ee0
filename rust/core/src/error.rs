//! Everything that can go wrong, in the classes that callers treat differently.

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A definition or an argument that cannot be used.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    UnknownSchedule(String),
    #[error("{0}")]
    UnknownRun(String),
    #[error("{0}")]
    AlreadyRunning(String),
    /// Another writer is in the way. Nothing was written; try again at once.
    #[error("{0}")]
    Busy(String),
    /// The store is full or out of reach, which may pass. A commit may or may not have landed.
    #[error("{0}")]
    Unavailable(String),
    /// The store is foreign, damaged or too new, which will not pass.
    #[error("{0}")]
    Unusable(String),
}

pub type Result<T> = std::result::Result<T, Error>;

/// The error says what is wrong with a value. The caller adds whose value it is.
pub type Checked<T> = std::result::Result<T, String>;
