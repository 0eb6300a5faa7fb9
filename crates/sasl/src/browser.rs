//! Signing in to the console at another site, such as an OpenID Connect provider.
//!
//! The broker holds nothing while the browser is away. The browser keeps a random ticket, which only the console's
//! origin can read, and the module derives from that whatever ties the site's answer to this browser.

use async_trait::async_trait;

use crate::{Outage, Secret};

/// The first half of such a sign-in. The second is a login whose proof is a [`BrowserAnswer`].
#[async_trait]
pub trait BrowserSignIn: Send + Sync {
    /// What follows "Sign in with".
    fn name(&self) -> &str;

    /// The console's addresses to which the site may send a browser back.
    fn console_urls(&self) -> &[String];

    /// Where a browser goes to sign in, from one of those. It must not give `ticket` away. Anyone can have this called.
    async fn start(&self, console_url: &str, ticket: &Secret) -> Result<String, Outage>;
}

/// What a browser has come back with, as a [`Proof::Custom`](crate::Proof::Custom). None of it is checked yet.
#[derive(Debug)]
pub struct BrowserAnswer {
    /// The address that it says it started from.
    pub console_url: String,
    /// The ticket that it says it started with.
    pub ticket: Secret,
    /// The query of the address that the site sent it to.
    pub query: Secret,
}
