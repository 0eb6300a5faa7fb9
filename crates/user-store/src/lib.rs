//! Users, credentials, groups and scopes, in a TOML file or in sled.
