//! The bindings of one exchange, arranged for its type.

use std::sync::Arc;

use foldhash::HashMap;
use wardmq_access::Resource;
use wardmq_protocol::{Refusal, Table};

use super::Routing;
use super::hash::{Buckets, HashOn, parse_weight};
use super::headers::HeaderMatch;
use super::topic::Trie;
use crate::arguments::Arguments;
use crate::binding::Binding;
use crate::router::Routable;

pub(crate) enum RoutingTable {
    Direct(HashMap<Box<[u8]>, Vec<Arc<Binding>>>),
    Fanout(Vec<Arc<Binding>>),
    Topic(Trie<Arc<Binding>>),
    Headers(Vec<Arc<Binding>>),
    Hash(HashOn, Buckets<Arc<Binding>>),
}

/// What a binding's key and arguments mean to its source.
#[derive(Clone, Copy)]
pub(crate) enum Pattern {
    Key,
    Headers(HeaderMatch),
    Weight(u32),
}

impl RoutingTable {
    pub(crate) fn new(routing: Routing) -> Self {
        match routing {
            Routing::Direct => Self::Direct(HashMap::default()),
            Routing::Fanout => Self::Fanout(Vec::new()),
            Routing::Topic => Self::Topic(Trie::default()),
            Routing::Headers => Self::Headers(Vec::new()),
            Routing::Hash(on) => Self::Hash(on, Buckets::default()),
        }
    }

    pub(crate) fn pattern(&self, source: &impl Resource, key: &str, arguments: &Table) -> Result<Pattern, Refusal> {
        match self {
            Self::Headers(_) => HeaderMatch::parse(&Arguments { table: arguments, of: source }).map(Pattern::Headers),
            Self::Hash(..) => parse_weight(key).map(Pattern::Weight),
            _ => Ok(Pattern::Key),
        }
    }

    pub(crate) fn insert(&mut self, binding: Arc<Binding>) {
        let key = Arc::clone(&binding.name.key);
        match self {
            Self::Direct(by_key) => by_key.entry(key.as_bytes().into()).or_default().push(binding),
            Self::Fanout(all) | Self::Headers(all) => all.push(binding),
            Self::Topic(trie) => trie.insert(key.as_bytes(), binding),
            Self::Hash(_, buckets) => {
                if let Pattern::Weight(weight) = binding.pattern {
                    buckets.push(weight, binding);
                }
            }
        }
    }

    pub(crate) fn remove(&mut self, binding: &Binding) {
        let key = binding.name.key.as_bytes();
        let is_it = |other: &Arc<Binding>| other.id == binding.id;
        let remove_from = |all: &mut Vec<Arc<Binding>>| {
            // Bindings are added in the order of their ids.
            if let Ok(index) = all.binary_search_by_key(&binding.id, |other| other.id) {
                all.remove(index);
            }
            all.is_empty()
        };
        match self {
            Self::Direct(by_key) => {
                if by_key.get_mut(key).is_some_and(remove_from) {
                    by_key.remove(key);
                }
            }
            Self::Fanout(all) | Self::Headers(all) => _ = remove_from(all),
            Self::Topic(trie) => trie.remove(key, is_it),
            Self::Hash(_, buckets) => buckets.remove(is_it),
        }
    }

    /// Whether two messages with the same keys may still go different ways.
    pub(crate) fn reads_properties(&self) -> bool {
        matches!(self, Self::Headers(_) | Self::Hash(HashOn::Header(_) | HashOn::Property(_), _))
    }

    /// Offers each matching binding, with the key that it matched on. `follow` says whether it took the message.
    #[inline]
    pub(crate) fn matches(&self, message: &Routable, mut follow: impl FnMut(&Binding, &[u8]) -> bool) {
        let routing_key = message.routing_key();
        match self {
            Self::Direct(by_key) => {
                for &key in message.keys {
                    by_key.get(key).into_iter().flatten().for_each(|binding| _ = follow(binding, key));
                }
            }
            Self::Topic(trie) => {
                for &key in message.keys {
                    trie.matches(key, |binding| _ = follow(binding, key));
                }
            }
            Self::Fanout(all) => all.iter().for_each(|binding| _ = follow(binding, routing_key)),
            Self::Headers(all) => {
                let headers = message.properties.headers();
                for binding in all {
                    if matches!(binding.pattern, Pattern::Headers(mode) if mode.matches(binding.name.arguments.view(), headers))
                    {
                        follow(binding, routing_key);
                    }
                }
            }
            Self::Hash(on, buckets) => {
                _ = buckets
                    .choose(on.hash(routing_key, message.properties))
                    .any(|binding| follow(binding, routing_key));
            }
        }
    }
}
