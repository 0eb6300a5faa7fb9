//! The bindings of one exchange, arranged for its type.

use std::sync::Arc;

use foldhash::HashMap;
use wardmq_access::Resource;
use wardmq_protocol::{Refusal, Table};

use super::Routing;
use super::hash::{Buckets, HashOn, parse_weight};
use super::headers::{HeaderMatch, Headers};
use super::members::Members;
use super::topic::Trie;
use crate::arguments::Arguments;
use crate::binding::Binding;
use crate::router::Routable;

pub(crate) enum RoutingTable {
    Direct(HashMap<Box<[u8]>, Members<Arc<Binding>>>),
    Fanout(Members<Arc<Binding>>),
    Topic(Trie<Arc<Binding>>),
    Headers(Members<Arc<Binding>>),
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
            Routing::Fanout => Self::Fanout(Members::default()),
            Routing::Topic => Self::Topic(Trie::default()),
            Routing::Headers => Self::Headers(Members::default()),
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
        let (id, key) = (binding.id, Arc::clone(&binding.name.key));
        match self {
            Self::Direct(by_key) => by_key.entry(key.as_bytes().into()).or_default().push(id, binding),
            Self::Fanout(all) | Self::Headers(all) => all.push(id, binding),
            Self::Topic(trie) => trie.insert(key.as_bytes(), id, binding),
            Self::Hash(_, buckets) => {
                if let Pattern::Weight(weight) = binding.pattern {
                    buckets.push(id, weight, binding);
                }
            }
        }
    }

    pub(crate) fn remove(&mut self, binding: &Binding) {
        let (id, key) = (binding.id, binding.name.key.as_bytes());
        match self {
            Self::Direct(by_key) => {
                if by_key.get_mut(key).is_some_and(|all| all.remove(id).is_some() && all.is_empty()) {
                    by_key.remove(key);
                }
            }
            Self::Fanout(all) | Self::Headers(all) => _ = all.remove(id),
            Self::Topic(trie) => trie.remove(key, id),
            Self::Hash(_, buckets) => buckets.remove(id),
        }
    }

    pub(crate) fn is_topic(&self) -> bool {
        matches!(self, Self::Topic(_))
    }

    /// Whether two messages with the same keys may still go different ways.
    pub(crate) fn reads_properties(&self) -> bool {
        matches!(self, Self::Headers(_) | Self::Hash(HashOn::Header(_) | HashOn::Property(_), _))
    }

    /// Offers each matching binding, with the key that it matched on. `follow` says whether it took the message.
    ///
    /// Returns the steps that it took. Once those are over `most`, it leaves out the remaining keys.
    #[inline]
    pub(crate) fn matches(
        &self,
        message: &Routable,
        most: usize,
        mut follow: impl FnMut(&Binding, &[u8]) -> bool,
    ) -> usize {
        let routing_key = message.routing_key();
        let for_each_key = |offer: &mut dyn FnMut(&[u8]) -> usize| {
            message.keys.iter().fold(0, |steps, key| if steps > most { steps } else { steps + 1 + offer(key) })
        };
        match self {
            Self::Direct(by_key) => for_each_key(&mut |key| {
                let Some(all) = by_key.get(key) else { return 0 };
                all.iter().for_each(|binding| _ = follow(binding, key));
                all.span()
            }),
            Self::Topic(trie) => for_each_key(&mut |key| trie.matches(key, |binding| _ = follow(binding, key))),
            Self::Fanout(all) => {
                all.iter().for_each(|binding| _ = follow(binding, routing_key));
                all.span()
            }
            Self::Headers(all) => {
                let headers = Headers::new(message.properties.headers().unwrap_or_default());
                for binding in all.iter() {
                    if matches!(binding.pattern, Pattern::Headers(mode) if mode.matches(binding.name.arguments.view(), &headers))
                    {
                        follow(binding, routing_key);
                    }
                }
                all.span()
            }
            Self::Hash(on, buckets) => {
                let chosen = buckets.choose(on.hash(routing_key, message.properties));
                1 + chosen.take_while(|binding| !follow(binding, routing_key)).count()
            }
        }
    }
}
