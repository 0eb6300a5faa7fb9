//! The console's "Sign in with ...": OpenID Connect's authorization code flow, with PKCE.
//!
//! The state, the nonce and the code verifier are each a hash of the browser's ticket. So nothing is kept here while
//! the browser is away, and a code is of no use to anyone but the browser that asked for it.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use oauth2::basic::{
    BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse, BasicTokenType,
};
use oauth2::url::{Url, form_urlencoded};
use oauth2::{
    AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, ExtraTokenFields, HttpRequest,
    HttpResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RequestTokenError, Scope, StandardRevocableToken,
    StandardTokenResponse, TokenResponse, TokenUrl,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;
use wardmq_sasl::{BrowserAnswer, BrowserSignIn, Outage, Secret, Setup, SetupError, async_trait};

use super::discovery::Discovery;
use super::options::SignInOptions;
use super::site::MAX_ANSWER_BYTES;
use crate::backend::{Server, call, fetch};

/// How many codes are redeemed at a time. Further sign-ins wait, within the module's timeout.
const MAX_OPEN_REQUESTS: usize = 8;

#[derive(Debug, Deserialize, Serialize)]
pub(super) struct IdToken {
    id_token: Option<String>,
}

impl ExtraTokenFields for IdToken {}

type Client = oauth2::Client<
    BasicErrorResponse,
    StandardTokenResponse<IdToken, BasicTokenType>,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
>;

/// What a code was worth. The ID token is not verified yet.
pub(super) struct Tokens {
    pub(super) id: Secret,
    access: Secret,
}

pub(super) struct SignIn {
    discovery: Arc<Discovery>,
    name: String,
    pub(super) client_id: String,
    client_secret: Option<Secret>,
    console_urls: Vec<String>,
    scopes: Vec<String>,
    pub(super) lifetime: Option<Duration>,
    timeout: Duration,
    turns: Semaphore,
}

impl SignIn {
    pub(super) fn new(setup: &Setup, options: &SignInOptions, discovery: Arc<Discovery>) -> Result<Self, SetupError> {
        let fault = |why: &str| Err(SetupError::option("sign_in", why));
        let secret = options.client_secret_file.as_ref().map(|file| setup.read_secret("sign_in", file)).transpose()?;
        let mut scopes = options.scopes.clone().unwrap_or_else(|| vec!["profile".into(), "email".into()]);
        scopes.retain(|scope| scope != "openid");
        scopes.insert(0, "openid".into());
        let name = options.name.clone().unwrap_or_else(|| discovery.site.server.host().into());
        if options.client_id.is_empty() || name.trim().is_empty() || options.console_url.as_slice().is_empty() {
            return fault("`client_id`, `name` and `console_url` cannot be empty");
        }
        if secret.as_ref().is_some_and(|secret| secret.expose_str().is_none()) {
            return fault("`client_secret_file` must hold text");
        }
        if scopes.iter().any(|scope| scope.is_empty() || !scope.bytes().all(|byte| byte.is_ascii_graphic())) {
            return fault("write each of `scopes` as a string of its own, without spaces");
        }
        if options.lifetime.is_some_and(|lifetime| lifetime.is_zero()) {
            return fault("`lifetime` must be more than zero");
        }
        Ok(Self {
            console_urls: options
                .console_url
                .as_slice()
                .iter()
                .map(|url| console_url(url))
                .collect::<Result<_, _>>()?,
            discovery,
            name,
            client_id: options.client_id.clone(),
            client_secret: secret,
            scopes,
            lifetime: options.lifetime,
            timeout: setup.timeout(),
            turns: Semaphore::new(MAX_OPEN_REQUESTS),
        })
    }

    /// `None` unless `console_url` is one of those configured.
    fn client(&self, console_url: &str) -> Option<Client> {
        let redirect = RedirectUrl::new(self.console_urls.iter().find(|url| *url == console_url)?.clone()).ok()?;
        Some(Client::new(ClientId::new(self.client_id.clone())).set_redirect_uri(redirect))
    }

    /// Trades the answer's code for tokens. The inner error is the reason to refuse.
    pub(super) async fn redeem(&self, answer: &BrowserAnswer) -> Result<Result<Tokens, String>, Outage> {
        let refuse = |why: &str| Ok(Err(why.to_owned()));
        let query: HashMap<_, _> = form_urlencoded::parse(answer.query.expose()).collect();
        let expected = Secret::new(derive("state", &answer.ticket));
        if !query.get("state").is_some_and(|state| expected.matches(state.as_bytes())) {
            return refuse("the answer is not to a sign-in that this browser began");
        }
        let Some(mut client) = self.client(&answer.console_url) else {
            return refuse("the console's address is not in `console_url`");
        };
        if let Some(error) = query.get("error") {
            return refuse(&format!("the provider answered {}", error_code(error)));
        }
        let Some(code) = query.get("code") else { return refuse("the answer has no code") };
        let metadata = self.discovery.metadata().await?;
        // RFC 9207.
        let must_be_named = metadata.authorization_response_iss_parameter_supported == Some(true);
        if query.get("iss").map_or(must_be_named, |issuer| *issuer != metadata.issuer) {
            return refuse("the answer is from another issuer");
        }
        if let Some(secret) = self.client_secret.as_ref().and_then(Secret::expose_str) {
            let methods = metadata.token_endpoint_auth_methods_supported.as_ref();
            let takes_basic = methods.is_none_or(|methods| methods.iter().any(|it| it == "client_secret_basic"));
            let method = if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody };
            client = client.set_client_secret(ClientSecret::new(secret.into())).set_auth_type(method);
        }
        let target = self.discovery.endpoint("token_endpoint", metadata.token_endpoint.as_deref())?;
        let client = client.set_token_uri(TokenUrl::from_url(target.url.clone()));
        let request = client.exchange_code(AuthorizationCode::new(code.to_string()));
        let request = request.set_pkce_verifier(verifier(&answer.ticket));
        let http = self.discovery.site.client.clone();
        let send = move |request| send(http.clone(), request);
        let exchange = async {
            let _turn = self.turns.acquire().await?;
            // Only fixed words are logged: an answer's own text can quote the code or a token.
            match request.request_async(&send).await {
                Ok(tokens) => {
                    let id =
                        tokens.extra_fields().id_token.as_deref().ok_or_else(|| Outage::new("it sent no ID token"))?;
                    Ok(Ok(Tokens { id: Secret::new(id), access: Secret::new(tokens.access_token().secret().as_str()) }))
                }
                Err(RequestTokenError::ServerResponse(refusal)) => match error_code(refusal.error().as_ref()) {
                    "invalid_client" => Err(Outage::new("it refused `client_id` or the client's secret")),
                    code => Ok(Err(format!("the provider refused the code: {code}"))),
                },
                Err(RequestTokenError::Request(error)) => Err(error.into()),
                Err(_) => Err(Outage::new("its answer is not an OAuth token response")),
            }
        };
        call(&target, self.timeout, exchange).await
    }

    /// What OpenID Connect asks of an ID token beyond its signature, issuer, audience and times.
    pub(super) fn check(&self, claims: &Value, answer: &BrowserAnswer) -> Result<(), String> {
        if claims["nonce"] != *derive("nonce", &answer.ticket) {
            return Err("the ID token is not for this sign-in: its nonce differs".into());
        }
        let is_shared = claims["aud"].as_array().is_some_and(|audiences| audiences.len() > 1);
        if (is_shared || !claims["azp"].is_null()) && claims["azp"] != *self.client_id {
            return Err("the ID token was issued to another client".into());
        }
        claims["sub"].as_str().map(drop).ok_or_else(|| "the ID token has no subject".into())
    }

    /// Adds the claims that the provider gives only at its UserInfo endpoint, if it has one.
    pub(super) async fn add_user_info(&self, claims: &mut Value, tokens: &Tokens) -> Result<(), Outage> {
        let metadata = self.discovery.metadata().await?;
        let Some(url) = &metadata.userinfo_endpoint else { return Ok(()) };
        let target = self.discovery.endpoint("userinfo_endpoint", Some(url))?;
        let request = self.discovery.site.client.get(target.url.clone());
        let request = request.bearer_auth(tokens.access.expose_str().unwrap_or_default());
        let work = async {
            let info = serde_json::from_slice::<Value>(&fetch(request, MAX_ANSWER_BYTES).await?);
            match info {
                Ok(Value::Object(info)) if info.get("sub") == claims.get("sub") => Ok(info),
                _ => Err(Outage::new("its answer is not JSON about the ID token's subject")),
            }
        };
        fill_in(claims, call(&target, self.timeout, work).await?.into());
        Ok(())
    }
}

/// At every depth, since the groups may lie within an object that both have.
fn fill_in(known: &mut Value, more: Value) {
    match (known, more) {
        (Value::Object(known), Value::Object(more)) => {
            more.into_iter().for_each(|(name, value)| fill_in(known.entry(name).or_insert(Value::Null), value));
        }
        (known @ Value::Null, more) => *known = more,
        _ => {}
    }
}

#[async_trait]
impl BrowserSignIn for SignIn {
    fn name(&self) -> &str {
        &self.name
    }

    fn console_urls(&self) -> &[String] {
        &self.console_urls
    }

    async fn start(&self, console_url: &str, ticket: &Secret) -> Result<String, Outage> {
        let client = self.client(console_url).ok_or_else(|| Outage::new("the address is not in `console_url`"))?;
        let metadata = self.discovery.metadata().await?;
        let target = self.discovery.endpoint("authorization_endpoint", metadata.authorization_endpoint.as_deref())?;
        let (url, _state) = client
            .set_auth_uri(AuthUrl::from_url(target.url))
            .authorize_url(|| CsrfToken::new(derive("state", ticket)))
            .add_scopes(self.scopes.iter().cloned().map(Scope::new))
            .add_extra_param("nonce", derive("nonce", ticket))
            .set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(&verifier(ticket)))
            .url();
        Ok(url.into())
    }
}

/// In the form that a browser gives its own address.
fn console_url(text: &str) -> Result<String, SetupError> {
    let fault = |why: &str| SetupError::option("sign_in", format_args!("`console_url` {why}"));
    let server = Server::parse("console_url", text, ["http", "https"]);
    let server = server.map_err(|_| fault("must be the console's address, such as https://mq.example/"))?;
    let url: &Url = &server.url;
    if !(server.has_tls() || server.is_loopback()) {
        return Err(fault("must be https, except on loopback"));
    }
    if !url.path().ends_with('/') || url.query().is_some() || url.fragment().is_some() {
        return Err(fault("must end in /, with no query"));
    }
    Ok(url.to_string())
}

fn derive(purpose: &str, ticket: &Secret) -> String {
    hex::encode(Sha256::new().chain_update(purpose).chain_update(":").chain_update(ticket.expose()).finalize())
}

fn verifier(ticket: &Secret) -> PkceCodeVerifier {
    PkceCodeVerifier::new(derive("verifier", ticket))
}

/// An OAuth error code such as `access_denied`, if it looks like one.
fn error_code(text: &str) -> &str {
    let is_code = text.len() <= 40 && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    if is_code { text } else { "an unknown error" }
}

/// Carries the crate's request with our own client, which follows no redirect and trusts `ca_file`.
async fn send(client: reqwest::Client, request: HttpRequest) -> io::Result<HttpResponse> {
    let failed = |error: reqwest::Error| io::Error::other(Outage::from(error.without_url()).to_string());
    let mut response = client.execute(request.try_into().map_err(failed)?).await.map_err(failed)?;
    if !(response.status().is_success() || response.status().is_client_error()) {
        return Err(io::Error::other(format!("it answered {}", response.status())));
    }
    let mut answer = HttpResponse::default();
    *answer.status_mut() = response.status();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        if answer.body().len() + chunk.len() > MAX_ANSWER_BYTES {
            return Err(io::Error::other(format!("its answer is over {MAX_ANSWER_BYTES} bytes")));
        }
        answer.body_mut().extend_from_slice(&chunk);
    }
    Ok(answer)
}
