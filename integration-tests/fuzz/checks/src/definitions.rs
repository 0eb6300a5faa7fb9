//! RabbitMQ's definitions and regular expressions, and the file of `apply`. The first byte says which it is.

use std::cell::RefCell;

use serde_json::{Value, json};

use self::expression::Matcher;
use crate::service::Service;
use crate::{SEPARATOR, contains};

#[path = "../../../../crates/rabbitmq-compat/src/expression.rs"]
#[allow(dead_code, reason = "the rest is reached through the service")]
mod expression;

/// Whether PCRE finds an expression in each of some names. `None` if it refuses the expression.
pub type Pcre = fn(&str, &[&str]) -> Option<Vec<bool>>;

/// Pieces of valid input.
pub const WORDS: &[&[u8]] = &[
    b"null",
    b"-1",
    b"4294967296",
    b"1e99",
    b"[]",
    b"{}",
    br"\u0000",
    br#""vhost":"/","#,
    br#""x-max-length":1,"#,
    br#""x-queue-type":"quorum","#,
    br#""x-dead-letter-exchange":"","#,
    br#""x-match":"any","#,
    br#""alternate-exchange":"x","#,
    b"amq.",
    b"guest",
    b"admins",
    b"administrator",
    b"monitoring",
    b"x-consistent-hash",
    b"x-delayed-message",
    b"deny ",
    b"re:",
    b"^(?!",
    b").*",
    b"(?<!",
    b"(?=",
    br"\Q",
    b"++",
    b"--",
    b"(?i)",
    b"(?x)",
    b"(?:",
    b"[^",
    b"[:alpha:]",
    b"{1,2}",
    br"\b",
    br"\w",
    br"\x41",
    br"\p{L}",
];

/// Small files with every kind of entry, RabbitMQ's own exports, and expressions.
pub fn seeds() -> Vec<Vec<u8>> {
    let texts = [
        r#"d{"users":[{"name":"u","password_hash":"AAAAAAAAAAAAAAAAAAAAAAAAAAA=","tags":"management","limits":{}}],
"permissions":[{"user":"u","vhost":"/","configure":"^a","write":".*","read":""}],
"topic_permissions":[{"user":"u","vhost":"/","exchange":"x","write":"^{username}","read":""}]}"#,
        r#"d{"queues":[{"name":"q","arguments":{"x-message-ttl":5}}],"exchanges":[{"name":"x","type":"topic"}],
"bindings":[{"source":"x","destination":"q","destination_type":"queue","routing_key":"k","arguments":{}}]}"#,
        r#"d{"vhosts":[{"name":"v","tags":["t"],"limits":{"max-queues":1}}],
"policies":[{"vhost":"v","name":"p","pattern":"^q","apply-to":"all","priority":1,"definition":{"max-length":1}}]}"#,
        "mformat = 1\n[namespaces.n]\nread_mode = 'audit'\nstamp = true\nmax_queues = 5\n\
         [[reservations]]\nnamespace = 'n'\npattern = 'p.*'\nowner = 'group:apps'\n",
        "m[groups.g]\nscopes = ['deny queues:purge in *']\n[users.'corp/c']\nscopes = ['exchanges:publish on e key k']\n\
         [users.u]\nenabled = false\ngroups = ['apps', 'g']\naddresses = ['10.0.0.0/8']\nmax_connections = 2\n",
        r"e^(?!amq\.).*|amq.x|a",
        r"e^[\w.-]+\d{2,3}$|a.12|a1",
        r"e(?i)(a+)?[]b[:space:]&]*\bc|aab c|C",
    ];
    let exports = [
        concat!("d", include_str!("../../../moving_in/rabbitmq-definitions.json")),
        concat!("d", include_str!("../../../moving_in/rabbitmq-shop.json")),
    ];
    texts.map(crate::seed).into_iter().chain(exports.map(Vec::from)).collect()
}

/// As [`check_against`], without PCRE.
pub fn check(input: &[u8]) {
    check_against(|_, _| None, input);
}

/// A file is refused as the caller's fault, or does what its dry run says, once, and can be exported again.
/// An expression is refused, or matches what it does in PCRE.
pub fn check_against(pcre: Pcre, input: &[u8]) {
    let Some((kind, rest)) = input.split_first() else { return };
    let fields: Result<Vec<_>, _> = rest.split(|byte| *byte == SEPARATOR).map(str::from_utf8).collect();
    match (kind, &fields.unwrap_or_default()[..]) {
        // Hashing a password takes as long as a thousand other inputs.
        (b'd', [file]) if !contains(rest, "\"password\"") => check_file("import", json!({"definitions": file})),
        (b'm', [file]) => check_file("apply", json!({"toml": file, "prune": file.ends_with(' ')})),
        (b'e', [expression, names @ ..]) => check_expression(pcre, expression, names),
        _ => {}
    }
}

thread_local! {
    /// A service in which nothing has changed yet. Most files are refused, and leave it so.
    static UNTOUCHED: RefCell<Option<Service>> = const { RefCell::new(None) };
}

/// Ends the service that is kept between inputs, and deletes its folder.
pub fn clean_up() {
    UNTOUCHED.take();
}

fn check_file(route: &str, request: Value) {
    let mut service = UNTOUCHED.take().unwrap_or_else(Service::start);
    let route = format!("POST /api/ward/{route}");
    let mut dry_run = request.clone();
    dry_run["dry_run"] = true.into();
    let Ok(mut promised) = service.ask(&route, &dry_run) else { return UNTOUCHED.set(Some(service)) };

    promised["dry_run"] = false.into();
    assert_eq!(service.ask(&route, &request), Ok(promised));
    let exported = exports(&mut service);
    service.ask(&route, &request).expect("a file can be given twice");
    assert_eq!(exports(&mut service), exported, "the second time changes nothing");

    let [manifest, definitions] = exported;
    let applied =
        service.ask("POST /api/ward/apply", &json!({"toml": manifest["toml"], "prune": true, "dry_run": true}));
    assert_eq!(applied.expect("an export can be applied")["changes"], json!([]));
    let import = json!({"definitions": definitions.to_string(), "dry_run": true});
    service.ask("POST /api/ward/import", &import).expect("an export can be imported");
}

fn exports(service: &mut Service) -> [Value; 2] {
    ["GET /api/ward/export", "GET /api/definitions"].map(|route| service.ask(route, &Value::Null).unwrap())
}

fn check_expression(pcre: Pcre, expression: &str, names: &[&str]) {
    let Ok(matcher) = Matcher::of_names(expression) else { return };
    // PCRE reads bytes where we read characters, and has its own rules for line ends.
    let is_printable = |text: &str| !text.is_empty() && text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    let letters = expression.replace(|c: char| !c.is_ascii_alphanumeric(), "");
    let likely = [expression, &letters, "a", "aa", "A", "0", "-", " "];
    let names = Vec::from_iter(names.iter().copied().chain(likely).filter(|name| is_printable(name)));
    // A match that runs out of backtracking has no answer to compare.
    if matches!(&matcher, Matcher::Some(pattern) if names.iter().any(|name| pattern.matches(name, "", "").is_err())) {
        return;
    }
    let found = Vec::from_iter(names.iter().map(|name| matcher.matches(name)));
    if let Ok(inverted) = matcher.inverted() {
        assert!(names.iter().zip(&found).all(|(name, found)| inverted.matches(name) != *found));
    }
    if let Some(expected) = is_printable(expression).then(|| pcre(expression, &names)).flatten() {
        assert_eq!(found, expected, "{expression} became {matcher:?}, on {names:?}");
    }
}
