//! What queues, exchanges and policies may be called.

use wardmq_protocol::{Refusal, ReplyCode};

use crate::refuse;

/// They are dropped from the names that AMQP clients send.
pub const LINE_BREAKS: [char; 2] = ['\r', '\n'];

/// What a short string can carry, and every client can be sent.
pub(crate) fn check_short(what: &str, text: &[u8]) -> Result<(), Refusal> {
    match text.len() > usize::from(u8::MAX) || text.contains(&0) {
        true => Err(refuse::precondition(format_args!("{what} has at most 255 bytes, and no NUL"))),
        false => Ok(()),
    }
}

pub(crate) fn check_name(what: &str, name: &str) -> Result<(), Refusal> {
    match name.is_empty() {
        true => Err(refuse::precondition(format_args!("{what} must not be empty"))),
        false => check_short(what, name.as_bytes()),
    }
}

/// Whether a client may give a new queue or exchange this name.
pub(crate) fn check_free_name(noun: &str, name: &str) -> Result<(), Refusal> {
    if name.starts_with("amq.") {
        return Err(refuse::forbidden(format_args!("{noun} name '{name}' contains reserved prefix 'amq.*'")));
    }
    if name.contains(LINE_BREAKS) {
        return Err(refuse::precondition(format_args!(
            "{noun} name {name:?} holds a line break, so no AMQP client could reach it"
        )));
    }
    Ok(())
}

pub(crate) fn not_default(exchange: &str) -> Result<&str, Refusal> {
    if exchange.is_empty() {
        Err(refuse::forbidden("operation not permitted on the default exchange"))
    } else {
        Ok(exchange)
    }
}

/// A name that nobody can guess, such as `amq.gen-…`.
pub fn random_name(prefix: &str) -> Result<String, Refusal> {
    use base64::Engine;
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)
        .map_err(|error| Refusal::new(ReplyCode::InternalError, format_args!("no random numbers: {error}")))?;
    Ok(format!("{prefix}{}", base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(bytes)))
}
