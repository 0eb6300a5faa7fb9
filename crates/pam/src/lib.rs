//! The login module `pam`: the machine's own accounts, through a PAM service. It needs the feature `libpam`.

#![cfg(any(test, feature = "libpam"))]

#[cfg(feature = "libpam")]
mod libpam;
mod module;
mod system;
#[cfg(test)]
mod tests;
mod threads;

/// Registers the module `pam`.
#[cfg(feature = "libpam")]
pub fn register(registry: &mut wardmq_sasl::Registry) {
    registry.module("pam", |setup| module::Pam::new(setup, libpam::Libpam));
}
