//! Keeping the links that run in line with the broker's parameters, policies and rights.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::sync::watch;
use wardmq_access::{Actor, Kind, SubjectId};
use wardmq_amqp_server::Server;
use wardmq_broker::ParameterInfo;

use crate::connection::Caller;
use crate::definition::{SHOVEL, Shovel, Upstream, chosen_upstreams};
use crate::message::LargeRoom;
use crate::plans::{ExchangeLink, Federation, QueueLink, ShovelLink};
use crate::pump::{Ending, Plan, Pump};
use crate::status::{State, Status};

/// After one look at what has changed, the next waits this long.
const INTERVAL: Duration = Duration::from_millis(100);
/// Each takes up to two sockets, and anyone can make queues that a policy matches.
const MAX_FEDERATION_LINKS: usize = 2000;

/// Which link it is, within its namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LinkName {
    /// A shovel, with its name.
    Shovel(String),
    /// A federated queue's or exchange's link to one upstream.
    Federation {
        /// Queues or exchanges.
        kind: Kind,
        /// Its name here.
        name: String,
        /// The upstream's name.
        upstream: String,
        /// Its name there.
        name_there: String,
    },
}

impl std::fmt::Display for LinkName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Shovel(name) => write!(f, "shovel {name}"),
            Self::Federation { kind, name, upstream, name_there } => {
                write!(f, "federation of {} {name} from {upstream}", kind.singular())?;
                if name == name_there { Ok(()) } else { write!(f, " ({name_there})") }
            }
        }
    }
}

/// A link at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LinkInfo {
    /// Which it is.
    pub name: LinkName,
    /// How it is doing.
    pub status: Status,
}

/// All that a link is made from.
enum Recipe {
    Shovel(ParameterInfo),
    /// The upstream's definition, and this broker's name.
    Federation(Value, String),
}

impl Recipe {
    fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Shovel(one), Self::Shovel(other)) => (one.id, &one.entitled) == (other.id, &other.entitled),
            (Self::Federation(one, name), Self::Federation(other, its_name)) => (one, name) == (other, its_name),
            _ => false,
        }
    }

    /// Whether a link of `next` goes on with what one of this has made. On any doubt it does, so that nothing is deleted.
    fn is_continued_by(&self, next: &Self) -> bool {
        match (self, next) {
            (Self::Shovel(one), Self::Shovel(next)) => {
                shovel_of(one).map(|it| it.source_identity()) == shovel_of(next).map(|it| it.source_identity())
            }
            _ => true,
        }
    }
}

fn shovel_of(parameter: &ParameterInfo) -> Option<Shovel> {
    Shovel::read(&serde_json::from_str(&parameter.spec.value).ok()?).ok()
}

struct Link {
    recipe: Recipe,
    status: Arc<Mutex<Status>>,
    /// It closes once the link's task has ended.
    ending: watch::Sender<Option<Ending>>,
}

type Ended = watch::Sender<Option<Ending>>;

impl Link {
    fn end(self, why: Ending) -> Ended {
        self.ending.send_replace(Some(why));
        self.ending
    }
}

#[derive(Default)]
struct Running {
    /// `None` unless the broker serves.
    runtime: Option<Handle>,
    by_namespace: BTreeMap<String, BTreeMap<LinkName, Link>>,
    /// Those that were told to end, and may not have yet. A link of the same name waits for them.
    ending: BTreeMap<(String, LinkName), Ended>,
    large_rooms: HashMap<Option<SubjectId>, LargeRoom>,
}

/// All links of one broker. Clones are the same.
#[derive(Clone)]
pub struct Links {
    server: Server,
    running: Arc<Mutex<Running>>,
}

impl Links {
    /// None runs before [`run`](Self::run).
    pub fn new(server: Server) -> Self {
        Self { server, running: Arc::default() }
    }

    /// Starts and ends links as their definitions come and go. It does not return.
    pub async fn run(&self) {
        self.running.lock().runtime = Some(Handle::current());
        let (broker, mut changes) = (self.server.broker(), self.server.broker().watch_links());
        loop {
            let mut namespaces: Vec<_> = self.running.lock().by_namespace.keys().cloned().collect();
            namespaces.extend(broker.namespaces_with_parameters());
            namespaces.sort_unstable();
            namespaces.dedup();
            namespaces.iter().for_each(|namespace| drop(self.bring_in_line(namespace, None)));
            tokio::time::sleep(INTERVAL).await;
            _ = changes.changed().await;
        }
    }

    /// Ends all links for good, once each has had the confirms that it waits for.
    pub async fn stop(&self) {
        let Running { by_namespace, ending, .. } = std::mem::take(&mut *self.running.lock());
        let all = by_namespace.into_values().flat_map(BTreeMap::into_values).map(|link| link.end(Ending::Pause));
        wait_for(all.chain(ending.into_values()).collect()).await;
    }

    /// Makes a change to a namespace take effect now, and waits for the links that it ends. `restart` starts afresh.
    pub async fn catch_up(&self, namespace: &str, restart: Option<&LinkName>) {
        wait_for(self.bring_in_line(namespace, restart)).await;
    }

    /// The links of a namespace, by name.
    pub fn list(&self, namespace: &str) -> Vec<LinkInfo> {
        let running = self.running.lock();
        let links = running.by_namespace.get(namespace).into_iter().flatten();
        links.map(|(name, link)| LinkInfo { name: name.clone(), status: link.status.lock().clone() }).collect()
    }

    fn wanted_in(&self, namespace: &str) -> BTreeMap<LinkName, Recipe> {
        let broker = self.server.broker();
        let (shovels, others): (Vec<_>, Vec<_>) =
            broker.parameters(namespace).into_iter().partition(|it| it.spec.component == SHOVEL);
        let mut wanted: BTreeMap<_, _> =
            shovels.into_iter().map(|it| (LinkName::Shovel(it.spec.name.clone()), Recipe::Shovel(it))).collect();
        let (mut by_policy, cluster_name) = (HashMap::new(), broker.cluster_name());
        for resource in if others.is_empty() { Vec::new() } else { broker.federated(namespace) } {
            let upstreams =
                by_policy.entry(resource.definition).or_insert_with_key(|policy| chosen_upstreams(policy, &others));
            for (upstream, value) in upstreams.iter().cloned() {
                let (kind, name) = (resource.kind, resource.name.clone());
                let name_there =
                    value[kind.singular()].as_str().filter(|name| !name.is_empty()).unwrap_or(&name).into();
                wanted.insert(
                    LinkName::Federation { kind, name, upstream, name_there },
                    Recipe::Federation(value, cluster_name.clone()),
                );
            }
        }
        wanted
    }

    fn bring_in_line(&self, namespace: &str, restart: Option<&LinkName>) -> Vec<Ended> {
        // Held throughout, so that an older view of what is wanted never undoes a newer one.
        let running = &mut *self.running.lock();
        let Some(runtime) = running.runtime.clone().filter(|_| !self.server.broker().is_stopping()) else {
            return Vec::new();
        };
        let (mut wanted, mut links) =
            (self.wanted_in(namespace), running.by_namespace.remove(namespace).unwrap_or_default());
        running.ending.retain(|_, ending| !ending.is_closed());
        let is_outdated = |name: &LinkName, link: &mut Link| {
            restart == Some(name) || !wanted.get(name).is_some_and(|recipe| recipe.is_same_as(&link.recipe))
        };
        for (name, link) in links.extract_if(.., is_outdated).collect::<Vec<_>>() {
            let why = match wanted.get(&name) {
                Some(next) if link.recipe.is_continued_by(next) => Ending::Pause,
                Some(_) => Ending::Replace,
                None => Ending::Retire,
            };
            running.ending.insert((namespace.into(), name), link.end(why));
        }
        wanted.retain(|name, _| !links.contains_key(name));
        let mut federated = links.keys().filter(|name| !matches!(name, LinkName::Shovel(_))).count();
        for (name, recipe) in wanted {
            federated += usize::from(matches!(recipe, Recipe::Federation(..)));
            let link = Link {
                recipe,
                status: Arc::new(Mutex::new(Status::new(State::Starting))),
                ending: watch::Sender::new(None),
            };
            if matches!(link.recipe, Recipe::Federation(..)) && federated > MAX_FEDERATION_LINKS {
                tracing::warn!(?namespace, link = ?name.to_string(), "a namespace has at most {MAX_FEDERATION_LINKS} federation links, so no more start");
                break;
            }
            let _entered = runtime.enter();
            if let Err(state) = self.start(running, namespace, &name, &link) {
                link.status.lock().state = state;
            }
            links.insert(name, link);
        }
        running.by_namespace.extend(Some((namespace.to_owned(), links)).filter(|(_, links)| !links.is_empty()));
        running.large_rooms.retain(|_, room| room.is_in_use());
        running.ending.iter().filter(|((of, _), _)| of == namespace).map(|(_, ending)| ending.clone()).collect()
    }

    fn start(&self, running: &mut Running, namespace: &str, name: &LinkName, link: &Link) -> Result<(), State> {
        let broker = self.server.broker().clone();
        let unreadable = || State::Failed("its definition cannot be read; set it again".into());
        let actor = match &link.recipe {
            Recipe::Shovel(parameter) => parameter.entitled.first().cloned().ok_or(State::Suspended)?,
            Recipe::Federation(..) => Actor::of(&broker.access().policy(), SubjectId::ADMINS),
        };
        let large_room = running.large_rooms.entry(actor.subject().cloned()).or_default().clone();
        let caller =
            Caller { inside: Some((self.server.clone(), actor)), name: name.to_string(), large_room, only_queue: None };
        let before = running.ending.get(&(namespace.into(), name.clone())).cloned();
        let label = format!("{name} in {namespace}");
        match (&link.recipe, name) {
            (Recipe::Federation(value, _), LinkName::Federation { kind, name, upstream: upstream_name, .. }) => {
                let (upstream, [namespace, name, upstream_name]) = (
                    Upstream::read(value).map_err(|_| unreadable())?,
                    [namespace, name, upstream_name].map(String::from),
                );
                let federation = Federation { broker, caller, namespace, name, upstream_name, upstream };
                match kind {
                    Kind::Queues => spawn(link, before, label, || QueueLink(federation)),
                    _ => spawn(link, before, label, || ExchangeLink::new(federation)),
                }
            }
            (Recipe::Shovel(parameter), _) => {
                let (shovel, parameter) = (shovel_of(parameter).ok_or_else(unreadable)?, parameter.clone());
                spawn(link, before, label, || ShovelLink::new(broker, parameter, shovel, caller));
            }
            _ => return Err(unreadable()),
        }
        Ok(())
    }
}

fn spawn<P: Plan>(link: &Link, before: Option<Ended>, label: String, plan: impl FnOnce() -> P + Send + 'static) {
    let (status, ending) = (Arc::clone(&link.status), link.ending.subscribe());
    tokio::spawn(async move {
        wait_for(Vec::from_iter(before)).await;
        Pump::new(plan(), label, status).run(ending.clone()).await;
    });
}

async fn wait_for(ending: Vec<Ended>) {
    for each in ending {
        each.closed().await;
    }
}
