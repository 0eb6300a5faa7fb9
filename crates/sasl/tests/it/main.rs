//! Tests of the public interface.

mod chain;
mod identity;
mod mechanisms;
mod recheck;
mod scram;
mod scripted;
mod setup;
mod text_files;
