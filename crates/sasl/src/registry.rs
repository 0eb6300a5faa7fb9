//! The modules and mechanisms that a configuration may name.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{LoginModule, Mechanism, Setup, SetupError};

type Factory = dyn Fn(&Setup) -> Result<Box<dyn LoginModule>, SetupError> + Send + Sync;

/// Login modules and SASL mechanisms by name. Registering a name again replaces what it stood for.
#[derive(Clone, derive_more::Debug)]
#[debug("Registry({:?}, {:?})", modules.keys(), mechanisms.keys())]
pub struct Registry {
    pub(crate) modules: BTreeMap<String, Arc<Factory>>,
    pub(crate) mechanisms: BTreeMap<String, Arc<dyn Mechanism>>,
}

impl Registry {
    /// The built-in mechanisms, and no modules.
    pub fn new() -> Self {
        let mut registry = Self { modules: BTreeMap::new(), mechanisms: BTreeMap::new() };
        crate::mechanism::register_built_in(&mut registry);
        registry
    }

    /// Registers a module. `make` runs once for each table that names it, also under `config check` and perhaps
    /// outside any tokio runtime: it reads options and files, and leaves the network to the first login.
    pub fn module<M: LoginModule>(
        &mut self,
        name: &str,
        make: impl Fn(&Setup) -> Result<M, SetupError> + Send + Sync + 'static,
    ) -> &mut Self {
        self.modules.insert(name.into(), Arc::new(move |setup| Ok(Box::new(make(setup)?))));
        self
    }

    /// Registers a mechanism, which listeners may then list. SASL names are upper case: `X-ACME`.
    pub fn mechanism(&mut self, name: &str, mechanism: impl Mechanism) -> &mut Self {
        self.mechanisms.insert(name.into(), Arc::new(mechanism));
        self
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}
