//! The `wardmq` binary under another name. `scripts/test-system-logins` builds it with Cargo's features on, and so
//! leaves the default binary in place.

fn main() -> std::process::ExitCode {
    wardmq::Builder::new().run()
}
