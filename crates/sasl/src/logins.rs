//! From configuration to authenticators.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use crate::authenticator::Parts;
use crate::chain::{Chain, Link};
use crate::overrides::{DevGuest, RootTokens};
use crate::rechecker::{Rechecker, SourceFigures, Timing, follow_absent_users};
use crate::resolve::{LOCAL_REALM, Naming, is_realm};
use crate::setup::{COMMON_OPTIONS, parse, unknown};
use crate::throttle::Throttle;
use crate::{
    Authenticator, Delegation, Flag, LoginModule, LoginObserver, Registry, ScramHash, Setup, SetupError,
    ThrottleSettings, UserDirectory,
};

/// The chain of a listener that names none. Unless configured, it is `token` and then `password`, both `sufficient`.
pub const DEFAULT_CHAIN: &str = "default";
/// The mechanisms of a listener that names none.
pub const DEFAULT_MECHANISMS: &[&str] = &["PLAIN", "AMQPLAIN"];
/// How long each phase of a module may take, unless its `timeout` says otherwise.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
const SHORTEST_RECHECK: Duration = Duration::from_millis(100);

/// The `[[login.NAME]]` tables, by `NAME`.
pub type Chains = BTreeMap<String, Vec<toml::Table>>;

/// Every chain of one process, with the throttle and the observers that they share.
pub struct Logins {
    parts: LoginsBuilder,
    chains: BTreeMap<String, Arc<Chain>>,
    throttle: Arc<Throttle>,
}

/// What [`Logins`] is made of.
#[derive(Default)]
pub struct LoginsBuilder {
    /// The modules and mechanisms that may be named.
    pub registry: Registry,
    /// The folder that paths in options are relative to.
    pub base_dir: PathBuf,
    /// The stored users. Without them, whatever needs them is an error, and there is no default chain.
    pub directory: Option<Arc<dyn UserDirectory>>,
    /// They are told in this order.
    pub observers: Vec<Arc<dyn LoginObserver>>,
    /// Lets proxies log in for their clients, as far as it allows. It needs the stored users.
    pub delegation: Option<Arc<dyn Delegation>>,
    /// The `[throttle]` table.
    pub throttle: ThrottleSettings,
    /// Whether every chain also accepts `guest` with the password `guest`, from loopback.
    pub dev: bool,
    /// A file of tokens, one a line, that every chain accepts as root.
    pub root_tokens: Option<PathBuf>,
}

fn flag_in_any_case<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Flag, D::Error> {
    Flag::deserialize(serde::de::value::StringDeserializer::new(String::deserialize(deserializer)?.to_lowercase()))
}

#[derive(Deserialize)]
struct Common {
    module: String,
    #[serde(deserialize_with = "flag_in_any_case")]
    flag: Flag,
    realm: Option<String>,
    #[serde(default)]
    groups: BTreeMap<String, String>,
    #[serde(default = "default_timeout", deserialize_with = "crate::duration")]
    timeout: Duration,
    #[serde(default = "default_recheck", deserialize_with = "duration_or_never")]
    recheck: Option<Duration>,
    #[serde(default = "default_grace", deserialize_with = "crate::duration")]
    recheck_grace: Duration,
}

fn default_recheck() -> Option<Duration> {
    Timing::default().interval
}

fn default_grace() -> Duration {
    Timing::default().grace
}

fn duration_or_never<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let text = String::deserialize(deserializer)
        .map_err(|_| serde::de::Error::custom("expected \"never\", or a duration such as \"30s\""))?;
    let text = Some(text).filter(|text| !text.eq_ignore_ascii_case("never"));
    text.map(|text| crate::duration(serde::de::value::StringDeserializer::new(text))).transpose()
}

fn default_timeout() -> Duration {
    DEFAULT_TIMEOUT
}

impl Logins {
    /// The authenticator of a listener with this chain and these mechanisms. An HTTP listener needs no mechanisms.
    pub fn authenticator(&self, chain: &str, mechanisms: &[impl AsRef<str>]) -> Result<Authenticator, SetupError> {
        let chain = self.chains.get(chain).ok_or_else(|| unknown("login chain", chain, self.chains.keys()))?.clone();
        let names: Vec<String> = mechanisms.iter().map(|name| name.as_ref().into()).collect();
        let find = |name: &String| {
            let known = &self.parts.registry.mechanisms;
            let mechanism = known.get(name).ok_or_else(|| unknown("mechanism", name, known.keys()))?;
            if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(SetupError::new(format!("{name:?} cannot be the name of a mechanism")));
            }
            if ScramHash::of_mechanism(name).is_some() && chain.directory.is_none() {
                return Err(SetupError::new(format!("{name} needs a user store, and there is none here")));
            }
            mechanism.check()?;
            Ok(mechanism.clone())
        };
        let mechanisms = names.iter().map(find).collect::<Result<_, _>>()?;
        let (observers, delegation) = (self.parts.observers.clone(), self.parts.delegation.clone());
        let throttle = self.throttle.clone();
        Ok(Authenticator(Arc::new(Parts {
            chain,
            names,
            mechanisms,
            throttle,
            observers,
            delegation,
            certificates: None,
        })))
    }

    /// Of each module that has had users to re-check.
    pub fn recheck_figures(&self) -> Vec<SourceFigures> {
        let of_chain = |chain: &Arc<Chain>| {
            let configured =
                chain.links.iter().skip(usize::from(chain.root_tokens.is_some()) + usize::from(self.parts.dev));
            configured
                .zip(1..)
                .filter_map(|(link, place)| link.rechecker.figures(&chain.name, place))
                .collect::<Vec<_>>()
        };
        self.chains.values().flat_map(of_chain).collect()
    }

    /// Keeps the groups up to date that the routes of users act with while they are not logged in. It does not return.
    pub async fn follow_absent_users(&self) {
        if let Some(directory) = &self.parts.directory {
            let mut realms = BTreeMap::<_, Vec<_>>::new();
            for link in self.chains.values().flat_map(|chain| &chain.links).filter(|it| !it.naming.groups.is_empty()) {
                realms.entry(&link.naming.realm).or_default().push(&*link.rechecker);
            }
            let each = realms.into_values().map(|sources| follow_absent_users(sources, &**directory));
            futures_util::future::join_all(each).await;
        }
        std::future::pending().await
    }
}

impl LoginsBuilder {
    /// Makes every module of every chain. It reads files, and connects to nothing.
    pub fn build(self, chains: &Chains) -> Result<Logins, SetupError> {
        let mut chains = chains.clone();
        let stock = ["token", "password"];
        if self.directory.is_some() && stock.iter().all(|module| self.registry.modules.contains_key(*module)) {
            let tables = stock.map(|module| toml::toml! { module = module flag = "sufficient" });
            chains.entry(DEFAULT_CHAIN.into()).or_insert(tables.into());
        }
        let root_tokens = self.root_tokens.as_deref().map(RootTokens::read).transpose()?;
        let mut built = BTreeMap::new();
        for (name, tables) in chains {
            if tables.is_empty() {
                return Err(SetupError::new(format!("the login chain {name:?} has no modules")));
            }
            let mut links = Vec::new();
            links.extend(root_tokens.clone().map(|tokens| in_front("root-tokens", tokens)));
            links.extend(self.dev.then(|| in_front("dev", DevGuest)));
            for (index, table) in tables.into_iter().enumerate() {
                links.push(self.link(table).map_err(|error| error.in_table(&name, index))?);
                // With two, one provider could have the other's answer sent to itself (RFC 9700, section 4.4).
                if links.iter().filter(|link| link.module.browser_sign_in().is_some()).count() > 1 {
                    let why = "only one module of a chain can sign browsers in; give this one another chain";
                    return Err(SetupError::new(why).in_table(&name, index));
                }
            }
            let (directory, root_tokens) = (self.directory.clone(), root_tokens.clone());
            built.insert(name.clone(), Arc::new(Chain { name, links, directory, root_tokens }));
        }
        Ok(Logins { chains: built, throttle: Arc::new(Throttle::new(self.throttle.clone())), parts: self })
    }

    fn link(&self, table: toml::Table) -> Result<Link, SetupError> {
        let (common, options): (toml::Table, toml::Table) =
            table.into_iter().partition(|(key, _)| COMMON_OPTIONS.contains(&key.as_str()));
        let misspelt = |needed: &&str| {
            let typo = options.keys().find(|key| strsim::damerau_levenshtein(key, needed) <= 2)?;
            (!common.contains_key(*needed)).then(|| unknown("option", typo, [needed]).at_option(typo))
        };
        if let Some(error) = ["module", "flag"].iter().find_map(misspelt) {
            return Err(error);
        }
        let Common { module: name, flag, realm, groups, timeout, recheck, recheck_grace } = parse(common)?;
        let known = &self.registry.modules;
        let name = if known.contains_key(&name) { name } else { name.to_lowercase() };
        let make = known.get(&name).ok_or_else(|| unknown("module", &name, known.keys()).at_option("module"))?;
        if timeout.is_zero() {
            return Err(SetupError::option("timeout", "must be more than zero"));
        }
        if recheck.is_some_and(|interval| interval < SHORTEST_RECHECK) {
            return Err(SetupError::option("recheck", "must be at least 100ms, or \"never\""));
        }
        let setup = Setup {
            options,
            options_read: Cell::new(false),
            has_realm: realm.is_some(),
            timeout,
            groups: groups.keys().cloned().collect(),
            recheck,
            base_dir: self.base_dir.clone(),
            directory: self.directory.clone(),
        };
        let realm = realm.unwrap_or_else(|| name.clone());
        if !is_realm(&realm) {
            return Err(SetupError::option("realm", "use letters, digits, '.', '_' and '-'"));
        }
        if realm == LOCAL_REALM {
            setup.directory().map_err(|error| error.at_option("realm"))?;
        }
        let module = make(&setup)?;
        if !setup.options_read.get() {
            setup.allow_only(&[])?;
        }
        let (module, naming) = (Arc::<dyn LoginModule>::from(module), Naming { realm, groups });
        let timing = Timing { interval: recheck, grace: recheck_grace };
        let rechecker = Rechecker::new(
            (&name, module.clone(), naming.clone()),
            (timeout, timing),
            &self.observers,
            self.directory.clone(),
        );
        Ok(Link { name, flag, timeout, naming, module, rechecker })
    }
}

fn in_front(name: &str, module: impl LoginModule) -> Link {
    let naming = Naming { realm: name.into(), groups: BTreeMap::new() };
    let (module, timeout) = (Arc::new(module), DEFAULT_TIMEOUT);
    let rechecker = Rechecker::new((name, module.clone(), naming.clone()), (timeout, Timing::default()), &[], None);
    Link { name: name.into(), flag: Flag::Sufficient, timeout, naming, module, rechecker }
}

/// The realms in which these chains can name outside users. No module is made, so no file is read.
pub fn outside_realms(chains: &Chains) -> BTreeSet<String> {
    let realms = |table: &toml::Table| {
        let module = table.get("module")?.as_str()?;
        match table.get("realm") {
            _ if ["password", "token"].iter().any(|stored| stored.eq_ignore_ascii_case(module)) => None,
            Some(realm) => Some(vec![realm.as_str()?.to_owned()]),
            // A module is found by its name as it is written, or else in lower case.
            None => Some(vec![module.to_owned(), module.to_lowercase()]),
        }
    };
    chains.values().flatten().filter_map(realms).flatten().filter(|realm| realm != LOCAL_REALM).collect()
}
