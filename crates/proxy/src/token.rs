//! `token`, as a proxy has it: a stored token is not checked here, but passed on to the broker.

use wardmq_sasl::{
    Attempt, Chains, DEFAULT_CHAIN, LoginModule, Outage, Registry, Secret, TOKEN_PREFIX, Verdict, async_trait,
};

const MODULE: &str = "token";
/// Stored tokens are about half as long.
const MAX_TOKEN_BYTES: usize = 128;

/// Replaces the `token` module with one that passes tokens on, and ends each chain with it unless the chain has it
/// elsewhere. As it comes last, every gate of the chain applies to tokens too. The default chain always exists.
pub fn pass_tokens_on(registry: &mut Registry, chains: &mut Chains) {
    registry.module(MODULE, |_| Ok(PassOn));
    let link = toml::toml! { module = MODULE flag = "sufficient" };
    chains.entry(DEFAULT_CHAIN.into()).or_insert_with(|| vec![link.clone()]);
    for chain in chains.values_mut().filter(|chain| !chain.is_empty()) {
        if !chain.iter().any(|other| other.get("module") == link.get("module")) {
            chain.push(link.clone());
        }
    }
}

struct PassOn;

#[async_trait]
impl LoginModule for PassOn {
    async fn login(&self, attempt: &mut Attempt) -> Result<Verdict, Outage> {
        Ok(match attempt.token().filter(|secret| is_token(secret)).cloned() {
            Some(token) => attempt.pass_on(token),
            None => attempt.missing("token"),
        })
    }
}

/// The whole shape counts, so that a password which only begins like a token stays here.
fn is_token(secret: &Secret) -> bool {
    let is_hex = |part: &str| part.len() >= 12 && part.bytes().all(|byte| byte.is_ascii_hexdigit());
    let parts = secret.expose_str().and_then(|text| text.strip_prefix(TOKEN_PREFIX)?.split_once('_'));
    secret.expose().len() <= MAX_TOKEN_BYTES && parts.is_some_and(|(id, rest)| is_hex(id) && is_hex(rest))
}
