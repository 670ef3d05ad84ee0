//! Which kind of server to settle on: `target_session_attrs`.

use super::options::Options;
use crate::error::Checked;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

/// What a server turned out to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Writable,
    ReadOnlyPrimary,
    Standby,
}

pub enum Fit {
    Good,
    /// It will do if no host is better.
    LastResort,
    Bad,
}

impl Target {
    pub fn read(options: &mut Options) -> Checked<Target> {
        let choices = [
            ("any", Target::Any),
            ("read-write", Target::ReadWrite),
            ("read-only", Target::ReadOnly),
            ("primary", Target::Primary),
            ("standby", Target::Standby),
            ("prefer-standby", Target::PreferStandby),
        ];
        Ok(options.choice("target_session_attrs", &choices)?.unwrap_or(Target::Any))
    }

    /// The target of a scheduler, which is of no use on a server that it cannot write to.
    pub fn for_writing(self) -> Checked<Target> {
        match self {
            Target::ReadOnly | Target::Standby => {
                Err("a scheduler writes, so target_session_attrs cannot be read-only or standby"
                    .into())
            }
            _ => Ok(Target::ReadWrite),
        }
    }

    pub fn fit(self, kind: Kind) -> Fit {
        let is_wanted = match self {
            Target::Any | Target::ReadWrite => kind == Kind::Writable,
            Target::ReadOnly => kind != Kind::Writable,
            Target::Primary => kind != Kind::Standby,
            Target::Standby | Target::PreferStandby => kind == Kind::Standby,
        };
        match self {
            _ if is_wanted => Fit::Good,
            Target::Any | Target::PreferStandby => Fit::LastResort,
            _ => Fit::Bad,
        }
    }
}

impl Kind {
    pub fn describe(self) -> &'static str {
        match self {
            Kind::Writable => {
                "the server is a writable primary, which target_session_attrs rules out"
            }
            Kind::ReadOnlyPrimary => "the server is a read-only primary",
            Kind::Standby => "the server is a read-only standby",
        }
    }
}
