//! Recognising a token, wherever a client has put it.
//!
//! People paste tokens into the wrong field, with quotes or `Bearer ` around them, and cut them short. So a field holds
//! one if any word in it begins as one does.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::de::IgnoredAny;

use crate::TOKEN_PREFIX;

/// `{"` and a letter, in Base64.
const JWT_PREFIX: &str = "eyJ";

/// Whether a name or a password holds a token of this broker or a JWT, valid or not.
pub(crate) fn holds_token(field: &[u8]) -> bool {
    // A password may well begin as a JWT does.
    let has_three_parts = field.iter().filter(|byte| **byte == b'.').count() >= 2;
    holds_stored_token(field) || (has_three_parts && has_word_with(JWT_PREFIX, field)) || has_claims(field)
}

/// The same for a log, which also hides what may be the start of one.
pub(crate) fn may_hold_token(field: &[u8]) -> bool {
    holds_token(field) || has_word_with(JWT_PREFIX, field)
}

pub(crate) fn holds_stored_token(field: &[u8]) -> bool {
    has_word_with(TOKEN_PREFIX, field)
}

fn has_word_with(prefix: &str, field: &[u8]) -> bool {
    field.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_').any(|word| word.starts_with(prefix.as_bytes()))
}

/// A JWT whose JSON is laid out with white space begins otherwise.
fn has_claims(field: &[u8]) -> bool {
    let mut parts = field.rsplit(|byte| *byte == b'.');
    let claims = parts.nth(1).filter(|_| parts.next().is_some());
    claims.and_then(|claims| BASE64_URL_SAFE_NO_PAD.decode(claims).ok()).is_some_and(|json| {
        json.trim_ascii_start().starts_with(b"{") && serde_json::from_slice::<IgnoredAny>(&json).is_ok()
    })
}

#[cfg(test)]
mod tests {
    use crate::{Attempt, Credentials, Peer};

    /// Whether it goes to a system that takes no JWTs, and to one that does.
    fn is_sent(name: &str, password: &[u8]) -> [bool; 2] {
        let attempt = Attempt::new(Credentials::password(name, password), Peer::default());
        [attempt.outside_password().is_some(), attempt.outside_password_or_jwt().is_some()]
    }

    #[test]
    fn no_token_in_either_field_goes_to_an_outside_system() {
        let stored = ["wmq_0a_1b", "\u{a0}wmq_0a_1b", "\"wmq_0a_1b\"", "Bearer wmq_0a_1b", "eyJh.e30.x wmq_0a_1b"];
        let jwts = ["eyJh.eyJz.c2ln", "Bearer 'eyJh.x.y'", "eyJh.x.y and more", "a eyJh..", "eyAi.eyAiYSI6IDEgfQ.c2ln"];
        for (tokens, expected) in [(stored, [false, false]), (jwts, [false, true])] {
            for token in tokens {
                assert_eq!(is_sent("ann", token.as_bytes()), expected, "{token}");
                assert_eq!(is_sent(token, b"secret"), expected, "{token} as the name");
            }
        }
        assert_eq!(is_sent("ann", b"wmq_0a_1b\xff"), [false, false]);
        assert_eq!(is_sent("ann", b""), [false, false]);
        for password in
            [&b"secret"[..], b"heyJude", b"eyJ7-x.Qp", b"my_wmq_password", b"one.two.three", b"a.MTIz.b", b"caf\xe9"]
        {
            assert_eq!(is_sent("ann.b.lee", password), [true, true], "{}", password.escape_ascii());
        }
    }
}
