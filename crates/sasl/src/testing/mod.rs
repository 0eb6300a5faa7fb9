//! A test kit for the authors of login modules and mechanisms. It runs the broker's own chain, with no broker.
//!
//! ```
//! use wardmq_sasl::testing::{Kit, MemoryDirectory, block_on, peer};
//!
//! let chain = r#"
//!     [[login.default]]
//!     module = "password"
//!     flag = "required"
//! "#;
//! let users = MemoryDirectory::new().with_user("alice", "wonderland");
//! let authenticator = Kit::new().directory(users).build(chain)?;
//! block_on(async {
//!     let login = authenticator.password(&peer(), "alice", b"wonderland").await.unwrap();
//!     assert_eq!(login.identity().name(), "alice");
//!     let refusal = authenticator.password(&peer(), "alice", b"guess").await.unwrap_err();
//!     assert_eq!(refusal.reason(), "password: wrong password");
//! });
//! # Ok::<(), wardmq_sasl::SetupError>(())
//! ```

mod directory;
mod identity;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use directory::MemoryDirectory;
pub use identity::{IdentityBuilder, login};
use serde::Deserialize;

use crate::{
    Attempt, Authenticator, Chains, Check, Claims, DEFAULT_CHAIN, DEFAULT_MECHANISMS, Login, LoginError, LoginModule,
    LoginObserver, LoginsBuilder, Mechanism, Outage, Peer, Proof, Registry, Setup, SetupError, ThrottleSettings,
    UserDirectory, Verdict, async_trait,
};

/// Builds an [`Authenticator`] from configuration text.
///
/// It knows the built-in mechanisms, and a stand-in for the `password` module. Unless the text has a `[throttle]`
/// table, nothing is throttled or delayed.
#[must_use]
pub struct Kit {
    logins: LoginsBuilder,
    mechanisms: Vec<String>,
}

#[derive(Deserialize)]
struct Configuration {
    login: Chains,
    throttle: Option<ThrottleSettings>,
}

impl Kit {
    /// A kit with no users, that offers PLAIN and AMQPLAIN.
    pub fn new() -> Self {
        let kit = Self { logins: LoginsBuilder::default(), mechanisms: Vec::new() }.directory(MemoryDirectory::new());
        let kit = kit.module("password", |setup| Ok(Password(setup.directory()?)));
        DEFAULT_MECHANISMS.iter().copied().fold(kit, Self::offer)
    }

    /// Registers a module, as [`Registry::module`] does.
    pub fn module<M: LoginModule>(
        self,
        name: &str,
        make: impl Fn(&Setup) -> Result<M, SetupError> + Send + Sync + 'static,
    ) -> Self {
        self.register(|registry| _ = registry.module(name, make))
    }

    /// Registers a mechanism, and offers it.
    pub fn mechanism(self, name: &str, mechanism: impl Mechanism) -> Self {
        self.register(|registry| _ = registry.mechanism(name, mechanism)).offer(name)
    }

    /// Lets `add` register whatever it has.
    pub fn register(mut self, add: impl FnOnce(&mut Registry)) -> Self {
        add(&mut self.logins.registry);
        self
    }

    /// Offers one more registered mechanism.
    pub fn offer(mut self, mechanism: &str) -> Self {
        self.mechanisms.push(mechanism.into());
        self
    }

    /// Sets the stored users.
    pub fn directory(mut self, directory: impl UserDirectory) -> Self {
        self.logins.directory = Some(Arc::new(directory));
        self
    }

    /// Sets the folder that paths in options are relative to.
    pub fn base_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.logins.base_dir = folder.into();
        self
    }

    /// Adds an observer.
    pub fn observer(mut self, observer: Arc<dyn LoginObserver>) -> Self {
        self.logins.observers.push(observer);
        self
    }

    /// The authenticator of the `[[login.default]]` tables in `configuration`.
    pub fn build(self, configuration: &str) -> Result<Authenticator, SetupError> {
        let Configuration { login, throttle } = toml::from_str(configuration).map_err(SetupError::new)?;
        let unthrottled = ThrottleSettings { enabled: false, refusal_time: Duration::ZERO, ..Default::default() };
        let logins = LoginsBuilder { throttle: throttle.unwrap_or(unthrottled), ..self.logins };
        logins.build(&login)?.authenticator(DEFAULT_CHAIN, &self.mechanisms)
    }
}

impl Default for Kit {
    fn default() -> Self {
        Self::new()
    }
}

/// An authenticator that checks passwords against `directory`, over PLAIN and AMQPLAIN.
pub fn authenticator(directory: impl UserDirectory) -> Authenticator {
    let chain = "login.default = [{ module = 'password', flag = 'required' }]";
    Kit::new().directory(directory).build(chain).expect("the chain is valid")
}

/// A client on loopback, without TLS.
pub fn peer() -> Peer {
    Peer::new(SocketAddr::from((Ipv4Addr::LOCALHOST, 49152)))
}

/// Runs a test's future on a runtime of its own, so that a module's crate needs no tokio.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime starts").block_on(future)
}

/// Waits until a re-check has changed the login's groups, or ended it, which is the error. Give the module
/// `recheck = "100ms"`, and log in within the same [`block_on`].
///
/// # Panics
///
/// If the login is not re-checked, or nothing changes within 30 seconds.
pub async fn rechecked(login: &mut Login) -> Result<(), LoginError> {
    let news = login.next_news().expect("no module has accepted with `Claims::recheck`");
    tokio::time::timeout(Duration::from_secs(30), news).await.expect("no re-check has found a change");
    login.follow()
}

struct Password(Arc<dyn UserDirectory>);

#[async_trait]
impl LoginModule for Password {
    async fn login(&self, attempt: &mut Attempt) -> Result<Verdict, Outage> {
        let check = match (attempt.proof(), attempt.password()) {
            (Proof::Scram(check), _) => check.clone(),
            (_, Some(password)) => self.0.check_password(attempt.name(), password.expose()).await?,
            _ => return Ok(attempt.missing("password")),
        };
        Ok(match check {
            Check::Valid(credential) => Verdict::Accept(Claims::stored(credential)),
            Check::Wrong => Verdict::reject("wrong password"),
            Check::Unknown => Verdict::reject("no such user"),
        })
    }
}
