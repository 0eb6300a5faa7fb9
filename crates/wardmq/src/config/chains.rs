//! Login chains that are valid, and hardly what was meant.

use super::Config;

impl Config {
    pub(crate) fn chain_warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for (name, tables) in &self.login {
            if self.listeners.iter().all(|listener| listener.chain() != name) {
                warnings.push(format!("no listener uses the login chain {name:?}; name it in a listener's `chain`"));
            }
            let says = |table: &toml::Table, key: &str, word: &str| {
                table.get(key).and_then(toml::Value::as_str).is_some_and(|given| given.eq_ignore_ascii_case(word))
            };
            let is_gate = |table: &&toml::Table| says(table, "module", "network") && !table.contains_key("user");
            if tables.last().filter(is_gate).is_some() && tables.iter().any(|table| says(table, "flag", "sufficient")) {
                warnings.push(format!(
                    "`network` comes last in the login chain {name:?}, so it is not asked once a `sufficient` module accepts; put it first"
                ));
            }
        }
        warnings
    }
}
