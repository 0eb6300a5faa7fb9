//! What a decision is about.

use std::ops::Deref;
use std::sync::Arc;

use crate::{Acl, Kind};

/// A queue or an exchange, existing or not.
pub trait Resource {
    /// Its kind.
    fn kind(&self) -> Kind;
    /// The namespace that it is in.
    fn namespace(&self) -> &str;
    /// Its name.
    fn name(&self) -> &str;
    /// Its owner and grants, or `None` if it does not exist.
    fn acl(&self) -> Option<Arc<Acl>>;
}

/// Whatever points to a resource stands for it.
impl<P: Deref<Target: Resource>> Resource for P {
    fn kind(&self) -> Kind {
        (**self).kind()
    }

    fn namespace(&self) -> &str {
        (**self).namespace()
    }

    fn name(&self) -> &str {
        (**self).name()
    }

    fn acl(&self) -> Option<Arc<Acl>> {
        (**self).acl()
    }
}

/// A [`Resource`] made of borrowed parts: a bare name, or a resource as it was at one moment.
#[derive(Clone, Debug)]
pub struct Target<'a> {
    pub(crate) kind: Kind,
    pub(crate) namespace: &'a str,
    pub(crate) name: &'a str,
    pub(crate) acl: Option<Arc<Acl>>,
    /// If the name is a user's: each of their groups, as `group:NAME`.
    pub(crate) groups: &'a [String],
}

impl<'a> Target<'a> {
    /// A name under which nothing exists.
    pub fn new(kind: Kind, namespace: &'a str, name: &'a str) -> Self {
        Self { kind, namespace, name, acl: None, groups: &[] }
    }

    /// The resource as it is now.
    pub fn of(resource: &'a (impl Resource + ?Sized)) -> Self {
        Self { acl: resource.acl(), ..Self::new(resource.kind(), resource.namespace(), resource.name()) }
    }

    /// The same name, existing with this owner and these grants.
    #[must_use]
    pub fn with_acl(self, acl: impl Into<Arc<Acl>>) -> Self {
        Self { acl: Some(acl.into()), ..self }
    }
}

impl Resource for Target<'_> {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn namespace(&self) -> &str {
        self.namespace
    }

    fn name(&self) -> &str {
        self.name
    }

    fn acl(&self) -> Option<Arc<Acl>> {
        self.acl.clone()
    }
}
