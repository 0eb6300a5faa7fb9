//! Kerberos logins: the SASL mechanism GSSAPI (RFC 4752), and the login module `kerberos`.
//!
//! The module holds a keytab. The mechanism opens a client's ticket with the keys of any such module, and the chain's
//! own module then accepts it only if the key is its own.
//!
//! No GSSAPI library is used. Their safe bindings take the keytab from the process's environment, and accepting a
//! ticket needs no KDC.
//!
//! There is no replay cache, because a replay cannot finish. The server picks a new random key in each exchange, which
//! only the ticket's holder can read, and the client must sign its last message with it. Unlike a cache, that also
//! holds across restarts and between the nodes of a cluster.

mod context;
mod der;
mod key;
mod keytab;
mod mechanism;
mod module;
mod principal;
#[cfg(test)]
mod tests;
mod ticket;

use wardmq_sasl::Registry;

/// Registers the mechanism `GSSAPI` and the module `kerberos`.
pub fn register(registry: &mut Registry) {
    let keytabs = keytab::Keytabs::default();
    registry.mechanism("GSSAPI", mechanism::Gssapi(keytabs.clone()));
    registry.module("kerberos", move |setup| module::Kerberos::new(setup, &keytabs));
}
