//! `wardmq` with two more access controllers. `integration-tests/access/test_controllers.py` runs it.
//!
//! ```toml
//! [access.mac]
//! controller = "quarantine"
//! file = "quarantined.txt"
//!
//! [access.dac]
//! controller = "teammates"
//! groups = ["payments"]
//! actions = ["get", "consume"]
//! ```

mod quarantine;
mod teammates;

use std::process::ExitCode;

fn main() -> ExitCode {
    wardmq::Builder::new()
        .mac_controller("quarantine", quarantine::Quarantine::new)
        .dac_controller("teammates", |options| options.parse::<teammates::Teammates>())
        .run()
}
