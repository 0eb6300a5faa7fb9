//! The scopes of one holder, who may have hundreds of thousands.

use std::fmt;
use std::sync::Arc;

use imbl::OrdMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use wardmq_access::Scope;

/// A change copies, checks and stores about this many scopes.
const PAGE_SCOPES: usize = 64;

/// Scopes in the order in which they were given, each of them once. Its serde form is a list.
///
/// They lie in pages that clones share. An edit copies only its own page, so what differs between two versions is
/// found without looking into the others.
#[derive(Clone, Default)]
pub struct Scopes {
    /// None is empty, their numbers rise, and the first has the number 0.
    pages: Vec<Page>,
    /// The number of each scope's page, while there are several pages.
    places: OrdMap<Scope, u64>,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Page {
    pub(crate) number: u64,
    pub(crate) scopes: Arc<Vec<Scope>>,
}

impl Scopes {
    /// How many there are.
    pub fn len(&self) -> usize {
        self.pages.iter().map(|page| page.scopes.len()).sum()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.pages.is_empty()
    }

    /// In the order in which they were given.
    pub fn iter(&self) -> impl Iterator<Item = &Scope> {
        self.pages.iter().flat_map(|page| page.scopes.iter())
    }

    /// Whether this very scope is among them.
    pub fn contains(&self, scope: &Scope) -> bool {
        self.page_of(scope).is_some()
    }

    /// Adds a scope at the end unless it is there already, and returns whether it is new.
    pub fn push(&mut self, scope: Scope) -> bool {
        if self.contains(&scope) {
            return false;
        }
        match self.pages.last() {
            Some(last) if last.scopes.len() < PAGE_SCOPES => {}
            last => self.begin_page(last.map_or(0, |last| last.number + 1)),
        }
        self.append_to(self.pages.len() - 1, [scope]);
        true
    }

    /// Removes a scope, and returns whether it was there.
    pub fn remove(&mut self, scope: &Scope) -> bool {
        let Some(index) = self.page_of(scope) else { return false };
        Arc::make_mut(&mut self.pages[index].scopes).retain(|held| held != scope);
        self.places.remove(scope);
        self.join_with_next(index);
        if index > 0 {
            self.join_with_next(index - 1);
        }
        if let [only] = &self.pages[..] {
            self.places.clear();
            if only.scopes.is_empty() {
                self.pages.clear();
            }
        }
        true
    }

    /// Removes those that `stays` refuses.
    pub fn retain(&mut self, stays: impl Fn(&Scope) -> bool) {
        for scope in self.clone().iter().filter(|scope| !stays(scope)) {
            self.remove(scope);
        }
    }

    /// Those that `other` lacks, in their order.
    pub(crate) fn without<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Scope> {
        let own = pages_without(&self.pages, &other.pages);
        own.flat_map(|page| page.scopes.iter()).filter(|scope| !other.contains(scope))
    }

    /// Those of the first page, and the later pages.
    pub(crate) fn split(&self) -> (Self, &[Page]) {
        let (first, later) = self.pages.split_at(self.pages.len().min(1));
        (Self { pages: first.to_vec(), places: OrdMap::new() }, later)
    }

    /// Puts back a page that [`split`](Self::split) gave. It returns false if the page cannot be one that follows.
    pub(crate) fn add_page(&mut self, page: &Page) -> bool {
        let follows = self.pages.last().is_some_and(|last| last.number < page.number);
        if !follows || page.scopes.is_empty() {
            return false;
        }
        self.begin_page(page.number);
        self.pages.last_mut().into_iter().for_each(|last| last.scopes = page.scopes.clone());
        page.scopes.iter().all(|scope| self.places.insert(scope.clone(), page.number).is_none())
    }

    fn page_of(&self, scope: &Scope) -> Option<usize> {
        match &self.pages[..] {
            [only] => only.scopes.contains(scope).then_some(0),
            pages => pages.binary_search_by_key(self.places.get(scope)?, |page| page.number).ok(),
        }
    }

    fn begin_page(&mut self, number: u64) {
        if let [only] = &self.pages[..] {
            self.places = only.scopes.iter().map(|scope| (scope.clone(), only.number)).collect();
        } else if self.pages.is_empty() {
            // Most holders never have a second.
            self.pages.reserve_exact(1);
        }
        self.pages.push(Page { number, scopes: Arc::default() });
    }

    fn append_to(&mut self, index: usize, scopes: impl IntoIterator<Item = Scope>) {
        let has_places = self.pages.len() > 1;
        let page = &mut self.pages[index];
        for scope in scopes {
            if has_places {
                self.places.insert(scope.clone(), page.number);
            }
            Arc::make_mut(&mut page.scopes).push(scope);
        }
    }

    /// If both fit into one page, or one is empty. So pages stay half full on average, whatever is removed.
    fn join_with_next(&mut self, index: usize) {
        if let [page, next, ..] = &self.pages[index..]
            && (page.scopes.len() + next.scopes.len() <= PAGE_SCOPES
                || page.scopes.is_empty()
                || next.scopes.is_empty())
        {
            let next = self.pages.remove(index + 1);
            self.append_to(index, next.scopes.iter().cloned());
        }
    }
}

/// Those of `pages` that are not the very same in `others`. Both are in the order of their numbers.
pub(crate) fn pages_without<'a>(pages: &'a [Page], mut others: &'a [Page]) -> impl Iterator<Item = &'a Page> {
    pages.iter().filter(move |page| {
        while let [other, rest @ ..] = others
            && other.number <= page.number
        {
            others = rest;
            if other.number == page.number {
                return !Arc::ptr_eq(&other.scopes, &page.scopes);
            }
        }
        true
    })
}

impl PartialEq for Scopes {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && (self.pages == other.pages || self.iter().eq(other.iter()))
    }
}

impl Eq for Scopes {}

impl fmt::Debug for Scopes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl Extend<Scope> for Scopes {
    fn extend<I: IntoIterator<Item = Scope>>(&mut self, scopes: I) {
        for scope in scopes {
            self.push(scope);
        }
    }
}

impl FromIterator<Scope> for Scopes {
    fn from_iter<I: IntoIterator<Item = Scope>>(scopes: I) -> Self {
        let mut all = Self::default();
        all.extend(scopes);
        all
    }
}

impl Serialize for Scopes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

impl<'de> Deserialize<'de> for Scopes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(Self::from_iter)
    }
}
