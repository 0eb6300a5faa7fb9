//! What a re-check asks, and what it finds.

/// Whom a [re-check](crate::LoginModule::recheck) is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Vouchee {
    name: String,
    note: String,
}

impl Vouchee {
    /// For a module's tests.
    pub fn new(name: impl Into<String>, note: impl Into<String>) -> Self {
        Self { name: name.into(), note: note.into() }
    }

    /// The user's name without the realm, as the module gave it. If it named nobody, the chain's.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What the module gave to [`Claims::recheck`](crate::Claims::recheck). It is empty for a user who is not logged
    /// in, and whose routes still act with the groups of their last login.
    pub fn note(&self) -> &str {
        &self.note
    }
}

/// What a source says now. A reason is logged, and never reaches the client.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Recheck {
    /// The login stands as it is.
    Unchanged,
    /// It stands, with these groups, as the source names them.
    Groups(Vec<String>),
    /// It ends, for this reason. The user's routes go on, since a stranger's guesses can lock an account.
    Ended(String),
    /// The source no longer has the user. The login ends, and the user's routes lose the source's groups, except those that carry a deny.
    Deleted,
}

/// What re-checks have found, for a [`LoginObserver`](crate::LoginObserver). Groups have this broker's names.
#[derive(Debug)]
#[non_exhaustive]
pub struct Finding<'a> {
    /// The user's whole name: `corp/alice`, or a stored user's.
    pub user: &'a str,
    /// The module that found it.
    pub module: &'a str,
    /// Why the user's logins end, if they do.
    pub ended: Option<&'a str>,
    /// The groups that the user is in now, if they have changed.
    pub groups: Option<&'a [String]>,
    /// The groups that this finding is about. The user's others stay.
    pub among: &'a [String],
}
