//! The ways to log in that are behind Cargo features. Without its feature, each says how to get it.

use std::sync::Arc;

use wardmq_sasl::{
    Attempt, Conversation, LoginModule, Mechanism, MechanismError, Outage, Peer, Registry, Reply, SetupError,
    UserDirectory, Verdict, async_trait,
};

pub(crate) fn register(registry: &mut Registry) {
    for feature in ["kerberos", "pam"] {
        registry.module(feature, move |_| Err::<Missing, _>(SetupError::option("module", Missing(feature))));
    }
    registry.mechanism("GSSAPI", Missing("kerberos"));
    #[cfg(feature = "kerberos")]
    wardmq_kerberos::register(registry);
    #[cfg(feature = "pam")]
    wardmq_pam::register(registry);
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("this wardmq was built without the feature `{0}`; build it with `--features {0}`")]
struct Missing(&'static str);

#[async_trait]
impl LoginModule for Missing {
    async fn login(&self, _: &mut Attempt) -> Result<Verdict, Outage> {
        Err(self.into())
    }
}

impl Mechanism for Missing {
    fn start(&self, _: &Peer, _: Option<Arc<dyn UserDirectory>>) -> Box<dyn Conversation> {
        Box::new(*self)
    }

    fn check(&self) -> Result<(), SetupError> {
        Err(SetupError::new(format_args!("GSSAPI: {self}")))
    }
}

#[async_trait]
impl Conversation for Missing {
    async fn step(&mut self, _: &[u8]) -> Result<Reply, MechanismError> {
        Err(MechanismError::new(self))
    }
}
