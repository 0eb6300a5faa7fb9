//! `token`: a token made by `wardmq token create`.

use std::sync::Arc;

use wardmq_sasl::{Attempt, Check, Claims, LoginModule, Outage, TOKEN_PREFIX, UserDirectory, Verdict, async_trait};

pub(crate) struct Token(pub(crate) Arc<dyn UserDirectory>);

#[async_trait]
impl LoginModule for Token {
    async fn login(&self, attempt: &mut Attempt) -> Result<Verdict, Outage> {
        let Some(token) = attempt.token().filter(|token| token.expose().starts_with(TOKEN_PREFIX.as_bytes())) else {
            return Ok(attempt.missing("token"));
        };
        Ok(match self.0.check_token(token.expose()).await? {
            Check::Valid(token) if attempt.name().is_empty() || attempt.name() == token.user.name => {
                Verdict::Accept(Claims::stored(token))
            }
            Check::Valid(token) => Verdict::reject(format!("{} belongs to another user", token.id)),
            Check::Unknown => Verdict::reject("no such token"),
            _ => Verdict::reject("wrong token"),
        })
    }
}
