//! What an LDAP server answers: messages, results, entries and their names.

use ldap3::asn1::parse_tag;
use wardmq_sasl::testing::block_on;

use self::answer::Message;
use self::ber::{BOOLEAN, ENUMERATED, Fields, Messages, OCTETS, SEQUENCE, SET, encode, encode_integer, encode_text};
use self::dn::Dn;

#[path = "../../../../crates/login-modules/src/ldap/answer.rs"]
#[allow(dead_code, reason = "only reading is checked")]
mod answer;
#[path = "../../../../crates/login-modules/src/ldap/ber.rs"]
#[allow(dead_code, reason = "only reading is checked")]
mod ber;
#[path = "../../../../crates/login-modules/src/ldap/dn.rs"]
#[allow(dead_code, reason = "only reading is checked")]
mod dn;
#[path = "../../../../crates/login-modules/src/text.rs"]
pub(crate) mod text;

/// Pieces of valid input.
pub const WORDS: &[&[u8]] =
    &[b"\x30\x84\0\0\0\x02", b"\x04\0", b"\x0a\x01\x31", b"\xa0\x02\x30\0", br"\2c", b"\xc3\x9c", b"\r\n"];

/// A result, one with a control, an entry, and the notice that a connection ends.
pub fn seeds() -> Vec<Vec<u8>> {
    let result = |code, text| encode(0x65, &[&encode(ENUMERATED, &[&[code]]), &encode_text(""), &encode_text(text)]);
    let control = encode(SEQUENCE, &[&encode_text("1.2.840.113556.1.4.319"), &[BOOLEAN, 1, 0], &[OCTETS, 1, 7]]);
    let attribute = encode(SEQUENCE, &[&encode_text("memberOf"), &encode(SET, &[&encode_text("cn=a+ou=b, dc=x")])]);
    let entry = encode(0x64, &[&encode_text(r"CN=Ops\, S\C3\9Cd,dc=x"), &encode(SEQUENCE, &[&attribute])]);
    let paged = [result(0, ""), encode(0xa0, &[&control])].concat();
    let messages = [(1, result(49, "data 52e")), (2, paged), (300, entry), (0, result(52, "bye"))];
    messages.map(|(id, rest)| encode(SEQUENCE, &[&encode_integer(id), &rest])).into()
}

/// What we take for one message is exactly one to another parser too, and both find the same parts in it. A server's
/// words make one line of the log.
pub fn check(input: &[u8]) {
    let Ok(bytes) = block_on(Messages::new(input).next()) else { return };
    assert!(input.starts_with(&bytes));
    if let Ok((rest, parsed)) = parse_tag(&bytes) {
        let mut ours = Fields(Fields(&bytes).any().unwrap().1);
        assert!(rest.is_empty());
        assert_eq!(std::iter::from_fn(|| ours.any().ok()).count(), parsed.expect_constructed().unwrap().len());
    }
    let Ok(message) = Message::parse(&bytes) else { return };
    if let Ok(outcome) = message.outcome() {
        assert!(!outcome.to_string().contains(char::is_control), "{outcome}");
    }
    if let Ok(entry) = message.entry() {
        let values = entry.attributes.iter().flat_map(|(_, values)| values).filter_map(|it| str::from_utf8(it).ok());
        values.chain([entry.dn.as_str()]).for_each(check_name);
    }
}

/// A name lies one level below the base that is written after it, unless it has a comma of its own.
fn check_name(name: &str) {
    if Dn::parse(name).is_some() {
        let depth = Dn::parse(&format!("{name},o=base")).unwrap().depth_below(&Dn::parse("O=Base").unwrap()).unwrap();
        assert!((1..=1 + name.matches(',').count()).contains(&depth), "{name}");
    }
}
