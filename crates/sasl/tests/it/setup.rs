//! Configuration errors, and what the command-line flags add.

use std::sync::Arc;

use wardmq_sasl::testing::peer;
use wardmq_sasl::{
    Attempt, Authenticator, LoginModule, LoginsBuilder, NoUsers, Outage, Peer, Registry, SetupError, Verdict,
    async_trait,
};

use crate::scripted::kit;

#[test]
fn a_mistake_is_named_with_its_line_and_the_nearest_known_word() {
    for (table, line, message) in [
        ("module = 's'\nflag = 'required'\nnmaes = 'a'", 7, "unknown option \"nmaes\"; did you mean `names`?"),
        ("module = 'password'\nflag = 'required'\nrelam = 'a'", 7, "unknown option \"relam\"; did you mean `realm`?"),
        ("module = 's'\nfalg = 'required'", 6, "unknown option \"falg\"; did you mean `flag`?"),
        ("module = 'zzz'\nflag = 'required'", 5, "unknown module \"zzz\"; there is `"),
        ("module = 'pasword'\nflag = 'required'", 5, "unknown module \"pasword\"; did you mean `password`?"),
        ("module = 's'", 4, "missing option `flag`"),
        ("module = 's'\nflag = 'needed'", 6, "`flag`: unknown variant `needed`"),
        ("module = 's'\nflag = 'required'\nid = 'one'", 7, "`id`: invalid type"),
        ("module = 's'\nflag = 'required'\nrealm = 'a/b'", 7, "`realm`: use letters"),
        ("module = 's'\nflag = 'required'\ntimeout = 'soon'", 7, "`timeout`: \"soon\" is not a duration"),
    ] {
        let text = format!("[[login.default]]\nmodule = 's'\nflag = 'optional'\n[[login.default]]\n{table}");
        let error = kit().0.build(&text).unwrap_err();
        assert!(error.to_string().starts_with(&format!("[[login.default]], module 2: {message}")), "{error}");
        assert_eq!(error.line_in(&text), Some(line), "{error}");
    }
}

struct Closed;

#[async_trait]
impl LoginModule for Closed {
    async fn login(&self, _: &mut Attempt) -> Result<Verdict, Outage> {
        Ok(Verdict::reject("closed"))
    }
}

fn builder() -> LoginsBuilder {
    LoginsBuilder { registry: Registry::new().module("closed", |_| Ok(Closed)).clone(), ..Default::default() }
}

fn closed(builder: LoginsBuilder, options: &str, mechanism: &str) -> Result<Authenticator, SetupError> {
    let chains = toml::from_str(&format!("[[edge]]\nmodule = 'closed'\nflag = 'requisite'\n{options}")).unwrap();
    builder.build(&chains)?.authenticator("edge", &[mechanism])
}

#[test]
fn without_a_user_store_only_what_needs_one_is_an_error() {
    let error = |options, mechanism| closed(builder(), options, mechanism).unwrap_err().to_string();
    assert!(closed(builder(), "", "PLAIN").unwrap().sends_secrets());
    assert!(error("realm = 'local'", "PLAIN").contains("needs a user store"));
    assert!(error("", "SCRAM-SHA-256").contains("needs a user store"));
    assert!(error("", "plain").contains("did you mean `PLAIN`?"));
    assert!(
        !closed(LoginsBuilder { directory: Some(Arc::new(NoUsers)), ..builder() }, "", "SCRAM-SHA-256")
            .unwrap()
            .sends_secrets()
    );
}

#[tokio::test]
async fn guest_needs_the_dev_flag_and_loopback() {
    let dev = closed(LoginsBuilder { dev: true, ..builder() }, "", "PLAIN").unwrap();
    assert!(dev.password(&peer(), "guest", b"guest").await.unwrap().identity().is_dev_guest());
    assert!(dev.password(&peer(), "guest", b"other").await.is_err());
    assert!(dev.password(&Peer::new("192.0.2.1:1".parse().unwrap()), "guest", b"guest").await.is_err());
    assert!(closed(builder(), "", "PLAIN").unwrap().password(&peer(), "guest", b"guest").await.is_err());
}

#[tokio::test]
async fn root_tokens_come_before_any_chain_and_must_be_long() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let with_tokens = |tokens: &str| {
        std::fs::write(&file, tokens).unwrap();
        closed(LoginsBuilder { root_tokens: Some(file.path().into()), ..builder() }, "", "PLAIN")
    };
    let authenticator = with_tokens("# for the pager rota\n\n0123456789abcdef\r\n").unwrap();
    let login = authenticator.bearer(&peer(), b"0123456789abcdef").await.unwrap();
    assert_eq!((login.identity().is_root(), login.identity().credential()), (true, "root-token:3"));
    for wrong in ["", "# for the pager rota"] {
        assert!(authenticator.bearer(&peer(), wrong.as_bytes()).await.is_err());
    }
    assert!(with_tokens("hunter2").unwrap_err().to_string().contains("line 1 is shorter"));
    assert!(with_tokens("\n").unwrap_err().to_string().contains("no token"));
}
