//! Registering what is custom.

use std::process::ExitCode;
use std::sync::Arc;

use wardmq_access::{DacController, MacController};
use wardmq_sasl::{LoginModule, Mechanism, Setup, SetupError};
use wardmq_user_store::UserStore;

use crate::registry::{BoxError, Options, Registry};

/// Makes a `wardmq` binary. What is registered here is used only where the configuration names it, and replaces
/// anything built in that has the same name.
#[must_use]
pub struct Builder {
    registry: Registry,
}

impl Builder {
    /// Starts with all that is built in.
    pub fn new() -> Self {
        let mut registry = Registry::default();
        wardmq_login_modules::register(&mut registry.logins);
        crate::features::register(&mut registry.logins);
        Self { registry }
    }

    /// Registers a login module, for `module = "NAME"` in a chain. `make` runs once for each table that names it,
    /// also under `config check`: it reads options and files, and leaves the network to the first login.
    pub fn login_module<M: LoginModule>(
        mut self,
        name: &str,
        make: impl Fn(&Setup) -> Result<M, SetupError> + Send + Sync + 'static,
    ) -> Self {
        self.registry.logins.module(name, make);
        self
    }

    /// Registers a SASL mechanism, for a listener's `mechanisms`. SASL names are upper case: `X-ACME`.
    pub fn mechanism(mut self, name: &str, mechanism: impl Mechanism) -> Self {
        self.registry.logins.mechanism(name, mechanism);
        self
    }

    /// Registers a user store, for `backend = "NAME"` in `[user_store]`. `open` gets `[user_store.options]`, and runs
    /// while the data folder's lock is held.
    pub fn user_store<S: UserStore>(
        mut self,
        name: &str,
        open: impl Fn(&Options) -> Result<S, BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.registry.user_stores.insert(name.to_lowercase(), Arc::new(move |options| Ok(Box::new(open(options)?))));
        self
    }

    /// Registers a controller that takes the place of scopes, for `controller = "NAME"` in `[access.mac]`. `make`
    /// gets the rest of that table, and also runs under `config check`.
    pub fn mac_controller<C: MacController + 'static>(
        mut self,
        name: &str,
        make: impl Fn(&Options) -> Result<C, BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.registry
            .mac_controllers
            .insert(name.to_lowercase(), Arc::new(move |options| Ok(Arc::new(make(options)?))));
        self
    }

    /// Registers a controller that takes the place of ownership and grants, for `controller = "NAME"` in
    /// `[access.dac]`. `make` gets the rest of that table, and also runs under `config check`.
    pub fn dac_controller<C: DacController + 'static>(
        mut self,
        name: &str,
        make: impl Fn(&Options) -> Result<C, BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.registry
            .dac_controllers
            .insert(name.to_lowercase(), Arc::new(move |options| Ok(Arc::new(make(options)?))));
        self
    }

    /// Runs the command that the process was started with. It starts its own tokio runtime.
    #[must_use = "return it from main"]
    pub fn run(self) -> ExitCode {
        crate::cli::run(self.registry)
    }
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}
