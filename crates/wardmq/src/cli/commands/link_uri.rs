//! The URIs of shovels and upstreams, as the command line takes and makes them.

use zeroize::Zeroizing;

use crate::cli::client::encoded;
use crate::cli::prompt;

/// The URI of a namespace of this broker.
pub(super) fn local(namespace: &str) -> String {
    format!("amqp:///{}", encoded(namespace))
}

/// Asks for the password if the URI names a user without one.
pub(super) fn with_password(uri: &str, from_stdin: bool) -> anyhow::Result<Zeroizing<String>> {
    let login = uri.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?)));
    Ok(Zeroizing::new(match login {
        Some((scheme, (user, place))) if !user.contains(':') && !place.contains("auth_mechanism=") => {
            let password = prompt::password(&format!("Password for {user}@{place}: "), from_stdin)?;
            format!("{scheme}://{user}:{}@{place}", encoded(&password))
        }
        _ => uri.to_owned(),
    }))
}
