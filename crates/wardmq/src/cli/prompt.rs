//! Questions to the person at the terminal, and what scripts do instead.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use anyhow::{Context as _, bail};
use wardmq_sasl::text_file;
use zeroize::Zeroizing;

use super::Usage;
use super::output::escape;

/// More than this on standard input is a file piped by mistake, and is refused.
const MAX_PASSWORD_BYTES: usize = 4096;

pub(crate) fn is_interactive() -> bool {
    io::stdin().is_terminal()
}

/// Typed on the terminal if there is one, and else from standard input.
pub(crate) fn password(question: &str, from_stdin: bool) -> anyhow::Result<Zeroizing<String>> {
    match (is_interactive(), from_stdin) {
        (true, _) => secret(question),
        (false, true) => read_password(io::stdin().lock()),
        _ => bail!(Usage::new("there is no terminal to ask for a password on; pipe it in and add --password-stdin")),
    }
}

/// A password that is about to be set: from standard input, or typed twice.
pub(crate) fn new_password(from_stdin: bool) -> anyhow::Result<Zeroizing<String>> {
    let password = password("New password: ", from_stdin)?;
    if is_interactive() && *password != *secret("Repeat it: ")? {
        bail!("the two passwords differ, so nothing was changed; run the command again");
    }
    Ok(password)
}

/// Reads a line from the terminal without showing it.
pub(crate) fn secret(question: &str) -> anyhow::Result<Zeroizing<String>> {
    rpassword::prompt_password(escape(question)).map(Zeroizing::new).context("cannot read from the terminal")
}

/// One line, with or without its ending.
fn read_password(input: impl Read) -> anyhow::Result<Zeroizing<String>> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(MAX_PASSWORD_BYTES + 1));
    input.take(MAX_PASSWORD_BYTES as u64 + 1).read_to_end(&mut bytes).context("cannot read standard input")?;
    if bytes.len() > MAX_PASSWORD_BYTES {
        bail!("standard input holds more than {MAX_PASSWORD_BYTES} bytes; pipe in the password alone");
    }
    let text = text_file::decode(&bytes).ok().context("the password on standard input is not UTF-8 text")?;
    let line = text_file::without_blank_end(&text);
    if line.is_empty() {
        bail!("standard input holds no password");
    }
    if line.contains('\n') {
        bail!("standard input holds several lines; pipe in the password alone");
    }
    Ok(Zeroizing::new(line.to_owned()))
}

/// Asks before something is destroyed, unless `--yes` was given. Without a terminal the answer is no.
pub(crate) fn confirm(yes: bool, question: &str) -> anyhow::Result<()> {
    if yes {
        return Ok(());
    }
    if !is_interactive() {
        bail!("{question} There is no terminal to ask on, so nothing was changed; add --yes to go ahead");
    }
    write!(io::stderr(), "{} [y/N] ", escape(question))?;
    let mut answer = String::new();
    io::stdin().lock().read_line(&mut answer).context("cannot read from the terminal")?;
    if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        bail!("nothing was changed");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piped_password_loses_its_line_ending_and_nothing_else() {
        for input in [" pass word ", " pass word \n", " pass word \r\n", "\u{feff} pass word \r\n"] {
            assert_eq!(*read_password(input.as_bytes()).unwrap(), " pass word ");
        }
    }

    #[test]
    fn what_is_not_one_password_is_refused_without_being_shown() {
        let long = b"hunter2".repeat(MAX_PASSWORD_BYTES);
        for input in [&b""[..], b"\n", b"hunter2\nhunter2\n", b"hunter2\xff", &long] {
            assert!(!read_password(input).unwrap_err().to_string().contains("hunter2"));
        }
    }
}
