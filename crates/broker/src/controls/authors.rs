//! Whose rights a route acts with.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wardmq_access::{Actor, SubjectId};

/// One more takes the place of an author who has lost the rights, or else is not noted.
pub(crate) const MAX_AUTHORS: usize = 16;

/// How much of what is offered to a route its authors' rights let through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// The route is suspended.
    Nothing,
    /// It depends on each message's key, or on who owns the target.
    Some,
    /// Every message.
    All,
}

impl Reach {
    pub(crate) fn all_if(condition: bool) -> Self {
        if condition { Self::All } else { Self::Some }
    }
}

/// The authors of one route, the earliest first. A message passes if one of them holds all the rights for it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Authors(Arc<[Actor]>);

impl FromIterator<Actor> for Authors {
    fn from_iter<I: IntoIterator<Item = Actor>>(authors: I) -> Self {
        Self(authors.into_iter().take(MAX_AUTHORS).collect())
    }
}

impl Authors {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Actor> {
        self.0.iter()
    }

    pub(crate) fn reach(&self, reach_of: impl Fn(&Actor) -> Reach) -> Reach {
        self.iter().map(reach_of).max().unwrap_or(Reach::Nothing)
    }

    /// With those of `newcomers` who hold the rights, or `None` if that changes nothing. Each user or group counts
    /// once, with the widest credential that it has come with.
    pub(crate) fn joined_by(&self, newcomers: &[Actor], reach_of: impl Fn(&Actor) -> Reach) -> Option<Self> {
        if newcomers.iter().all(|newcomer| self.0.contains(newcomer)) {
            return None;
        }
        let mut authors = self.0.to_vec();
        let breadth = |author: &Actor| (reach_of(author), !author.is_bounded());
        for newcomer in newcomers {
            match reach_of(newcomer) {
                Reach::Nothing => continue,
                Reach::Some => {}
                // Inheritance only bridges the time until someone answers for the route again.
                Reach::All => authors.retain(|author| !author.is_pinned()),
            }
            match authors.iter_mut().find(|known| known.subject() == newcomer.subject() && !known.is_pinned()) {
                Some(known) if breadth(newcomer) > breadth(known) => *known = newcomer.clone(),
                Some(_) => {}
                None => authors.push(newcomer.clone()),
            }
        }
        while authors.len() > MAX_AUTHORS {
            let is_person = |author: &Actor| !matches!(author.subject(), Some(SubjectId::Group(_)));
            let spent = authors.iter().position(|author| reach_of(author) == Reach::Nothing);
            authors.remove(spent.or_else(|| authors.iter().rposition(is_person)).unwrap_or(MAX_AUTHORS));
        }
        (authors != *self.0).then(|| Self(authors.into()))
    }
}
