//! Text and secret files, as editors save them.

use std::sync::Arc;

use parking_lot::Mutex;
use wardmq_sasl::testing::peer;
use wardmq_sasl::text_file::{NotText, decode};
use wardmq_sasl::{Attempt, LoginModule, Logins, LoginsBuilder, Outage, Registry, Verdict, async_trait};

struct Closed;

#[async_trait]
impl LoginModule for Closed {
    async fn login(&self, _: &mut Attempt) -> Result<Verdict, Outage> {
        Ok(Verdict::reject("closed"))
    }
}

fn builder(registry: &Registry) -> LoginsBuilder {
    LoginsBuilder { registry: registry.clone(), ..Default::default() }
}

fn build(builder: LoginsBuilder) -> Logins {
    builder.build(&toml::from_str("[[edge]]\nmodule = 'closed'\nflag = 'required'").unwrap()).unwrap()
}

fn saved(bytes: &[u8]) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

#[test]
fn text_loses_its_mark_and_carriage_returns_and_other_encodings_are_refused() {
    assert_eq!(*decode("\u{feff}a\r\n\r\nb\rc\nd".as_bytes()).unwrap(), "a\n\nb\rc\nd");
    assert_eq!(decode(b"a\0b\0"), Err(NotText { offset: 1 }));
    assert_eq!(decode(b"caf\xe9"), Err(NotText { offset: 3 }));
}

#[test]
fn a_secret_loses_only_its_mark_and_its_last_line_ending() {
    for (bytes, secret) in
        [(&b"\xef\xbb\xbf pass word\r\n"[..], &b" pass word"[..]), (b"\xff\0\r\n\x01", b"\xff\0\r\n\x01")]
    {
        let (file, read) = (saved(bytes), Arc::new(Mutex::new(Vec::new())));
        let (path, seen) = (file.path().to_owned(), read.clone());
        build(builder(Registry::new().module("closed", move |setup| {
            *seen.lock() = setup.read_secret("secret_file", &path)?.expose().to_vec();
            Ok(Closed)
        })));
        assert_eq!(*read.lock(), secret);
    }
}

#[tokio::test]
async fn a_mark_is_no_part_of_the_first_root_token() {
    let file = saved("\u{feff}0123456789abcdef\r\n".as_bytes());
    let builder = LoginsBuilder {
        root_tokens: Some(file.path().into()),
        ..builder(Registry::new().module("closed", |_| Ok(Closed)))
    };
    let authenticator = build(builder).authenticator("edge", &["PLAIN"]).unwrap();
    assert!(authenticator.bearer(&peer(), b"0123456789abcdef").await.unwrap().identity().is_root());
}
