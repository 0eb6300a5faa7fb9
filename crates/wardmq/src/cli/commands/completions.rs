//! `wardmq completions`

use clap::CommandFactory;
use clap_complete::Shell;

use crate::cli::Arguments;
use crate::cli::context::Context;

/// Print a script that completes commands and flags in a shell
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wardmq completions bash > ~/.local/share/bash-completion/completions/wardmq
  wardmq completions zsh > ~/.zfunc/_wardmq
  wardmq completions fish > ~/.config/fish/completions/wardmq.fish")]
pub(crate) struct Completions {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub(super) fn run(self, cli: &Context) -> anyhow::Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "wardmq", &mut script);
        cli.out.verbatim(&String::from_utf8_lossy(&script))
    }
}
