//! The `wardmq` binary.

fn main() -> std::process::ExitCode {
    wardmq::Builder::new().run()
}
