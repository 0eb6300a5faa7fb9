//! Logging in to WardMQ. A custom login module or SASL mechanism depends on this crate alone.
//!
//! A [`Mechanism`] decodes what the client sends into [`Credentials`], a chain of [`LoginModule`]s judges them, and
//! the result is an [`Identity`].
//!
//! ```
//! use wardmq_sasl::{Attempt, Claims, LoginModule, Outage, Verdict, async_trait};
//!
//! /// Lets in only those who connect over TLS.
//! struct TlsOnly;
//!
//! #[async_trait]
//! impl LoginModule for TlsOnly {
//!     async fn login(&self, attempt: &mut Attempt) -> Result<Verdict, Outage> {
//!         Ok(if attempt.peer().is_tls() { Verdict::Accept(Claims::nobody()) } else { Verdict::reject("no TLS") })
//!     }
//! }
//!
//! wardmq_sasl::Registry::new().module("tls-only", |_setup| Ok(TlsOnly));
//! ```

mod address;
mod as_text;
mod assertion;
mod authenticator;
mod browser;
mod chain;
mod contain;
mod credentials;
mod delegation;
mod directory;
mod error;
mod exchange;
mod identity;
mod login;
mod logins;
mod mechanism;
mod module;
mod observer;
mod overrides;
mod peer;
mod recheck;
mod rechecker;
mod registry;
mod resolve;
mod setup;
mod standing;
pub mod testing;
#[doc(hidden)]
pub mod text_file;
mod throttle;
mod tokens;
mod verifier;

pub use address::{AddressRange, BadAddressRange};
pub use async_trait::async_trait;
pub use authenticator::Authenticator;
pub use browser::{BrowserAnswer, BrowserSignIn};
pub use chain::{Answer, Flag, ModuleAnswer, Trial};
pub use credentials::{Credentials, Proof, Secret};
pub use directory::{Check, StoredCredential, StoredUser, TOKEN_PREFIX, UserDirectory};
pub use error::{LoginError, Outage, SetupError};
pub use exchange::{Exchange, Step};
pub use identity::{Identity, Via};
pub use login::Login;
pub use mechanism::{Conversation, Mechanism, MechanismError, Reply};
pub use module::{Attempt, Claims, LoginModule, Verdict};
pub use observer::LoginObserver;
pub use peer::{AltName, ClientCertificate, Peer};
pub use recheck::{Finding, Recheck, Vouchee};
pub use registry::Registry;
pub use setup::{Setup, duration};
pub use verifier::{ScramHash, ScramVerifier};

// What the broker and the proxy assemble their logins from. It is internal, and may change.
#[doc(hidden)]
pub use {
    address::network_of,
    delegation::Delegation,
    directory::NoUsers,
    login::LOGIN_ENDED,
    logins::{Chains, DEFAULT_CHAIN, DEFAULT_MECHANISMS, Logins, LoginsBuilder, outside_realms},
    rechecker::SourceFigures,
    standing::Standing,
    throttle::ThrottleSettings,
};
