//! `jwt`: a signed JSON Web Token, as a bearer token, in the password field, or from the console's sign-in.

mod claims;
mod discovery;
mod key_cache;
mod key_source;
mod keys;
mod options;
mod sign_in;
mod site;
mod verifier;

use std::sync::Arc;

use serde_json::Value;
use wardmq_sasl::{
    Attempt, BrowserAnswer, BrowserSignIn, LoginModule, Outage, Proof, Recheck, Setup, SetupError, Verdict, Vouchee,
    async_trait,
};

use self::claims::{Kind, Reader};
use self::discovery::Discovery;
use self::key_cache::KeyCache;
use self::key_source::KeySource;
use self::options::Options;
use self::sign_in::SignIn;
use self::verifier::{Verified, Verifier};

pub(crate) struct Jwt {
    issuer: String,
    keys: KeyCache,
    verifier: Verifier,
    reader: Reader,
    sign_in: Option<SignIn>,
}

impl Jwt {
    pub(crate) fn new(setup: &Setup) -> Result<Self, SetupError> {
        let options: Options = setup.options()?;
        setup.require_realm()?;
        if options.sign_in.is_some() && options.secret_file.is_some() {
            return Err(SetupError::option("sign_in", "needs the issuer's public keys: leave `secret_file` out"));
        }
        let (source, first) = KeySource::new(setup, &options)?;
        let sign_in = options.sign_in.as_ref().map(|sign_in| match &source {
            KeySource::Discovered(discovery) => SignIn::new(setup, sign_in, Arc::clone(discovery)),
            _ => SignIn::new(setup, sign_in, Discovery::new(setup, &options)?),
        });
        Ok(Self {
            sign_in: sign_in.transpose()?,
            verifier: Verifier::new(&options, first.as_deref())?,
            reader: Reader::new(setup, &options)?,
            keys: KeyCache::new(setup, source, first, &options),
            issuer: options.issuer,
        })
    }

    fn verdict(&self, token: Result<Verified, String>, kind: Kind) -> Verdict {
        let claims = token.and_then(|Verified { claims, key }| Ok(self.reader.read(&claims, kind)?.recheck(key)));
        claims.map_or_else(Verdict::Reject, Verdict::Accept)
    }

    async fn finish_sign_in(&self, sign_in: &SignIn, answer: &BrowserAnswer) -> Result<Verdict, Outage> {
        let tokens = match sign_in.redeem(answer).await? {
            Ok(tokens) => tokens,
            Err(reason) => return Ok(Verdict::Reject(reason)),
        };
        let token = self.verifier.for_id_tokens(&sign_in.client_id).verify(tokens.id.expose(), &self.keys).await?;
        let mut token = token.and_then(|token| sign_in.check(&token.claims, answer).map(|()| token));
        if let Some(token) = token.as_mut().ok().filter(|token| self.reader.lacks_any(&token.claims)) {
            sign_in.add_user_info(&mut token.claims, &tokens).await?;
        }
        Ok(self.verdict(token, Kind::SignIn(sign_in.lifetime)))
    }
}

#[async_trait]
impl LoginModule for Jwt {
    async fn login(&self, attempt: &mut Attempt) -> Result<Verdict, Outage> {
        if let (Some(sign_in), Proof::Custom(proof)) = (&self.sign_in, attempt.proof())
            && let Some(answer) = proof.downcast_ref()
        {
            return self.finish_sign_in(sign_in, answer).await;
        }
        let token = attempt.token().map_or(&[][..], |token| token.expose());
        let Ok(unverified) = jsonwebtoken::dangerous::insecure_decode_claims::<Value>(token) else {
            return Ok(attempt.missing("JWT"));
        };
        // Checked again once verified. Here it keeps another issuer's tokens from causing fetches.
        if unverified["iss"] != *self.issuer {
            return Ok(Verdict::reject(format!(
                "the token is from another issuer, {:.200}; `issuer` is {:?}",
                unverified["iss"].to_string(),
                self.issuer
            )));
        }
        Ok(self.verdict(self.verifier.verify(token, &self.keys).await?, Kind::Presented))
    }

    async fn recheck(&self, who: &Vouchee) -> Result<Recheck, Outage> {
        // An issuer cannot be asked about a user who is not logged in.
        if who.note().is_empty() || self.keys.still_has(who.note()).await? {
            return Ok(Recheck::Unchanged);
        }
        Ok(Recheck::Ended("the key that signed its token has been withdrawn".into()))
    }

    fn browser_sign_in(&self) -> Option<&dyn BrowserSignIn> {
        self.sign_in.as_ref().map(|sign_in| sign_in as _)
    }
}
