//! The whole `wardmq` binary, command line included, with the `totp` login module added.

use std::process::ExitCode;

use wardmq_totp::Totp;

fn main() -> ExitCode {
    wardmq::Builder::new().login_module("totp", Totp::new).run()
}
