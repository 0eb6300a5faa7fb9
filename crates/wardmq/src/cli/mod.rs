//! The command line: arguments in, an exit status out. `commands` says how to add a command.

mod args;
mod client;
mod commands;
mod consequences;
mod context;
mod exit;
mod input;
mod output;
mod progress;
mod prompt;

use std::io;
use std::process::ExitCode;

use clap::Parser;
use tokio::runtime::{self, Runtime};

use self::commands::Command;
use self::context::{Context, Options};
use self::exit::{AnsweredNo, Usage};
use crate::registry::Registry;

const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;

const AFTER_HELP: &str = "Examples:
  wardmq serve
  wardmq user add alice --group apps
  wardmq grant bob publish queue orders
  wardmq can bob consume queue orders

Commands act as root on the data folder, also while no broker runs on it, except in a cluster. To act as a user over HTTP instead, set
WARDMQ_URL, and either WARDMQ_USER and WARDMQ_PASSWORD or WARDMQ_TOKEN. WARDMQ_CA_FILE names a private CA.

Exit status: 0 done, 1 refused or failed, 2 wrong usage.";

/// An AMQP 0-9-1 broker for organisations where many teams share one broker
#[derive(Parser)]
#[command(name = "wardmq", version, after_help = AFTER_HELP)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

/// Runs the command that this process was started with.
pub(crate) fn run(registry: Registry) -> ExitCode {
    let Arguments { command, options } = Arguments::parse();
    let outcome = runtime_for(&command).map_err(anyhow::Error::from).and_then(|runtime| {
        runtime.block_on(async {
            let mut cli = Context::new(options, registry);
            let outcome = command.run(&mut cli).await;
            outcome.and(cli.disconnect().await)
        })
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<AnsweredNo>() => ExitCode::from(FAILED),
        Err(error) => {
            output::note(format_args!("error: {error:#}"));
            ExitCode::from(if error.is::<Usage>() { WRONG_USAGE } else { FAILED })
        }
    }
}

fn runtime_for(command: &Command) -> io::Result<Runtime> {
    let mut builder = runtime::Builder::new_multi_thread();
    if !matches!(command, Command::Serve(_) | Command::Proxy(_)) {
        builder.worker_threads(1);
    }
    builder.enable_all().build()
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn leaves(command: &clap::Command) -> Vec<&clap::Command> {
        if command.has_subcommands() { command.get_subcommands().flat_map(leaves).collect() } else { vec![command] }
    }

    /// The words of a help line from `wardmq` up to a redirection, a pipe or a comment.
    fn example(line: &str) -> Option<Vec<String>> {
        let (_, words) = line.strip_prefix("  ")?.split_once("wardmq ")?;
        let words = shlex::split(words).expect("quotes are balanced");
        Some(words.into_iter().take_while(|word| !matches!(word.as_str(), "<" | ">" | "|")).collect())
    }

    #[test]
    fn every_command_has_examples_and_they_parse() {
        Arguments::command().debug_assert();
        let root = Arguments::command();
        for command in leaves(&root).into_iter().chain([&root]) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples: Vec<_> = help.lines().filter_map(example).collect();
            assert!(!examples.is_empty(), "`{}` ({:?}) has no example", command.get_name(), command.get_about());
            for words in examples {
                if let Err(error) = Arguments::try_parse_from(["wardmq".to_owned()].iter().chain(&words)) {
                    panic!("{words:?}: {error}");
                }
            }
        }
    }
}
