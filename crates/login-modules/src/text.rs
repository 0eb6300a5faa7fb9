//! Text that comes from a server.

use url::Url;

/// A server's own words, fit for the log: one short line, without the secrets that it may have echoed.
pub(crate) fn quoted(words: &str, secrets: &[&str]) -> String {
    const LONGEST: usize = 200;
    /// Anything shorter is found in ordinary words.
    const SHORTEST_SECRET: usize = 4;
    let mut words = words.to_owned();
    for secret in secrets.iter().filter(|secret| secret.len() >= SHORTEST_SECRET) {
        let mut form = Url::parse("form:").expect("it is a URL");
        form.query_pairs_mut().append_key_only(secret);
        let json = serde_json::Value::from(*secret).to_string();
        for spelling in [secret, form.query().unwrap_or(secret), &json[1..json.len() - 1]] {
            words = words.replace(spelling, "(hidden)");
        }
    }
    words.trim().lines().next().unwrap_or_default().chars().filter(|c| !c.is_control()).take(LONGEST).collect()
}

/// For comparing names without regard to case. A look-alike, such as the Kelvin sign, does not become a letter.
pub(crate) fn folded(name: &str) -> String {
    if name.is_ascii() {
        return name.to_ascii_lowercase();
    }
    name.chars().map(|c| c.to_lowercase().next().filter(|lower| lower.to_uppercase().eq([c])).unwrap_or(c)).collect()
}
