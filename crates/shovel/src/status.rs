//! How a link is doing.

use std::time::SystemTime;

/// Each reason is for people, and holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// It has yet to reach both ends.
    #[default]
    Starting,
    /// Messages flow, if there are any.
    Running,
    /// Its destination takes no messages now.
    Blocked(String),
    /// It tries again in a while.
    Failed(String),
    /// None of its authors holds the rights.
    Suspended,
}

impl State {
    /// Why no messages flow, unless it is only starting.
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Starting | Self::Running => None,
            Self::Blocked(reason) | Self::Failed(reason) => Some(reason),
            Self::Suspended => Some("it is suspended, since none of its authors holds the rights at both ends"),
        }
    }
}

/// A link at one moment. It counts from its start.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// What it is doing.
    pub state: State,
    /// Since when.
    pub since: SystemTime,
    /// The messages that its destination has confirmed.
    pub forwarded: u64,
    /// Those that it holds, and that are not confirmed yet.
    pub pending: u64,
    /// How many more it moves before it deletes itself, if it does.
    pub remaining: Option<u64>,
    /// How often it has failed.
    pub failures: u64,
}

impl Status {
    pub(crate) fn new(state: State) -> Self {
        Self { state, since: SystemTime::now(), forwarded: 0, pending: 0, remaining: None, failures: 0 }
    }
}
