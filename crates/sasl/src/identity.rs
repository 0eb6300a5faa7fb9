//! Who a client has proved to be.

use std::time::SystemTime;

/// The result of a successful chain. Outside tests, nothing else makes one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub(crate) principal: Principal,
    pub(crate) groups: Vec<String>,
    pub(crate) credential: String,
    pub(crate) stored_credentials: Vec<String>,
    pub(crate) expires: Option<SystemTime>,
    pub(crate) narrowing: Option<Vec<String>>,
    pub(crate) via: Option<Box<Via>>,
    pub(crate) is_ambient: bool,
}

/// The proxy that a client came through.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Via {
    /// The proxy's own login.
    pub proxy: Identity,
    /// Where the proxy connected from. Unlike the client's address, this is not the proxy's own word.
    pub address: Option<std::net::SocketAddr>,
    /// Whether the client's name rests on the proxy's word. If not, the broker has checked the client's token.
    pub is_asserted: bool,
}

/// Two logins are the same person exactly when their principals are equal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Principal {
    Stored { id: u64, name: String },
    Outside(String),
    Root,
    DevGuest,
}

pub(crate) type Parties = (Principal, Option<Principal>);

impl Principal {
    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Stored { name, .. } | Self::Outside(name) => name,
            Self::Root => "root",
            Self::DevGuest => "guest",
        }
    }
}

impl Identity {
    pub(crate) fn new(principal: Principal, credential: String) -> Self {
        Self {
            principal,
            credential,
            groups: vec![],
            stored_credentials: vec![],
            expires: None,
            narrowing: None,
            via: None,
            is_ambient: false,
        }
    }

    /// `alice` for a stored user, `corp/alice` for an outside one.
    pub fn name(&self) -> &str {
        self.principal.name()
    }

    /// The immutable id of a stored user.
    pub fn stored_id(&self) -> Option<u64> {
        match self.principal {
            Principal::Stored { id, .. } => Some(id),
            _ => None,
        }
    }

    /// The groups that modules asserted, mapped to local names and sorted. Stored memberships are not listed here.
    pub fn groups(&self) -> &[String] {
        &self.groups
    }

    /// The public id of the credential, such as `token:ab12`. It is safe to log.
    pub fn credential(&self) -> &str {
        &self.credential
    }

    /// The credential ids that the user store must still hold for this login to stand.
    pub fn stored_credentials(&self) -> &[String] {
        &self.stored_credentials
    }

    /// When the first of its credentials expires.
    pub fn expires(&self) -> Option<SystemTime> {
        self.expires
    }

    /// The scopes that this login is narrowed to. An empty list allows nothing.
    pub fn narrowing(&self) -> Option<&[String]> {
        self.narrowing.as_deref()
    }

    /// The proxy that it came through.
    pub fn via(&self) -> Option<&Via> {
        self.via.as_deref()
    }

    /// Whether every module that named it went by [the connection alone](crate::Claims::ambient).
    pub fn is_ambient(&self) -> bool {
        self.is_ambient
    }

    /// Whom the login modules judged: the proxy, if there is one.
    pub(crate) fn of_the_chain(&self) -> &Self {
        self.via().map_or(self, |via| &via.proxy)
    }

    /// Its principal and its proxy's, neither of which a renewal may change.
    pub(crate) fn parties(&self) -> Parties {
        (self.principal.clone(), self.via().map(|via| via.proxy.principal.clone()))
    }

    /// Whether it logged in with a root token.
    pub fn is_root(&self) -> bool {
        self.principal == Principal::Root
    }

    /// Whether it is the guest of `--dev`, who acts as a member of `admins`.
    pub fn is_dev_guest(&self) -> bool {
        self.principal == Principal::DevGuest
    }

    /// Whether `name` is this identity's, with or without its realm.
    pub(crate) fn answers_to(&self, name: &str) -> bool {
        match &self.principal {
            Principal::Outside(full) => full == name || full.split_once('/').is_some_and(|(_, own)| own == name),
            other => other.name() == name,
        }
    }
}
