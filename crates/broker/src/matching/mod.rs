//! How each type of exchange finds the bindings that match a message.

mod hash;
mod headers;
mod hops;
mod matched;
mod members;
mod topic;

use foldhash::HashMap;
use wardmq_access::Resource;
use wardmq_protocol::{Refusal, Table};

pub(crate) use self::hash::HashOn;
use self::hash::{Buckets, parse_weight};
use self::headers::{HeaderMatch, Headers};
pub(crate) use self::hops::Hops;
pub(crate) use self::matched::Matched;
use self::members::Members;
use self::topic::Trie;
use crate::arguments::Arguments;
use crate::message::Routable;
use crate::sparse::shrink_if_sparse;

#[derive(Clone, Debug)]
pub(crate) enum Routing {
    Direct,
    Fanout,
    Topic,
    Headers,
    Hash(HashOn),
    Federation(Hops),
}

impl Routing {
    pub(crate) fn of_plain_type(kind: &str) -> Option<Self> {
        match kind {
            "direct" => Some(Self::Direct),
            "fanout" => Some(Self::Fanout),
            "topic" => Some(Self::Topic),
            "headers" => Some(Self::Headers),
            _ => None,
        }
    }
}

/// The bindings of one exchange, arranged for its type.
pub(crate) enum RoutingTable<B> {
    Direct(HashMap<Box<[u8]>, Members<B>>),
    Fanout(Members<B>),
    Topic(Trie<B>),
    Headers(Members<(HeaderMatch, Table, B)>),
    Hash(HashOn, Buckets<B>),
    Federation(Hops, Members<B>),
}

impl<B> RoutingTable<B> {
    pub(crate) fn new(routing: Routing) -> Self {
        match routing {
            Routing::Direct => Self::Direct(HashMap::default()),
            Routing::Fanout => Self::Fanout(Members::default()),
            Routing::Topic => Self::Topic(Trie::default()),
            Routing::Headers => Self::Headers(Members::default()),
            Routing::Hash(on) => Self::Hash(on, Buckets::default()),
            Routing::Federation(hops) => Self::Federation(hops, Members::default()),
        }
    }

    /// Refuses a key or arguments that mean nothing to this type. Ids must rise from call to call.
    pub(crate) fn insert(
        &mut self,
        id: u64,
        key: &str,
        arguments: &Arguments<impl Resource>,
        binding: B,
    ) -> Result<(), Refusal> {
        match self {
            Self::Direct(by_key) => by_key.entry(key.as_bytes().into()).or_default().push(id, binding),
            Self::Fanout(all) | Self::Federation(_, all) => all.push(id, binding),
            Self::Headers(all) => all.push(id, (HeaderMatch::parse(arguments)?, arguments.table.clone(), binding)),
            Self::Topic(trie) => trie.insert(key.as_bytes(), id, binding),
            Self::Hash(_, buckets) => buckets.push(id, parse_weight(key)?, binding),
        }
        Ok(())
    }

    pub(crate) fn remove(&mut self, id: u64, key: &str) {
        let key = key.as_bytes();
        match self {
            Self::Direct(by_key) => {
                if by_key.get_mut(key).is_some_and(|all| all.remove(id).is_some() && all.is_empty()) {
                    by_key.remove(key);
                    shrink_if_sparse(by_key);
                }
            }
            Self::Fanout(all) | Self::Federation(_, all) => _ = all.remove(id),
            Self::Headers(all) => _ = all.remove(id),
            Self::Topic(trie) => trie.remove(key, id),
            Self::Hash(_, buckets) => buckets.remove(id),
        }
    }

    pub(crate) fn is_topic(&self) -> bool {
        matches!(self, Self::Topic(_))
    }

    /// Whether two messages with the same keys may still go different ways.
    pub(crate) fn reads_properties(&self) -> bool {
        matches!(self, Self::Headers(_) | Self::Federation(..) | Self::Hash(HashOn::Header(_) | HashOn::Property(_), _))
    }

    /// Offers each matching binding, with the key that it matched on. `follow` says whether it took the message.
    ///
    /// Once the steps are over `most`, it leaves out the remaining keys.
    #[inline]
    pub(crate) fn matches(
        &self,
        message: &Routable,
        most: usize,
        mut follow: impl FnMut(&B, &[u8]) -> bool,
    ) -> Matched {
        let routing_key = message.routing_key();
        let for_each_key = |offer: &mut dyn FnMut(&[u8]) -> Matched| {
            let so_far = |all: Matched, key: &&[u8]| match all.steps > most {
                true => all,
                false => all.and(offer(key)).and(Matched::without_key(1)),
            };
            message.keys.iter().fold(Matched::without_key(0), so_far)
        };
        match self {
            Self::Direct(by_key) => for_each_key(&mut |key| {
                let all = by_key.get(key);
                all.into_iter().flat_map(Members::iter).for_each(|binding| _ = follow(binding, key));
                Matched::by_whole_key(all.map_or(0, Members::span))
            }),
            Self::Topic(trie) => for_each_key(&mut |key| trie.matches(key, |binding| _ = follow(binding, key))),
            Self::Federation(hops, _) if !hops.let_through(message.properties) => Matched::without_key(1),
            Self::Fanout(all) | Self::Federation(_, all) => {
                all.iter().for_each(|binding| _ = follow(binding, routing_key));
                Matched::without_key(all.span())
            }
            Self::Headers(all) => {
                let headers = Headers::new(message.properties.headers().unwrap_or_default());
                for (mode, wanted, binding) in all.iter() {
                    if mode.matches(wanted.view(), &headers) {
                        follow(binding, routing_key);
                    }
                }
                Matched::without_key(all.span())
            }
            Self::Hash(on, buckets) => {
                let chosen = buckets.choose(on.hash(routing_key, message.properties));
                Matched::by_whole_key(1 + chosen.take_while(|binding| !follow(binding, routing_key)).count())
            }
        }
    }
}
