//! `wardmq login`

use std::net::IpAddr;

use serde_json::json;

use crate::cli::client::Route;
use crate::cli::context::Context;
use crate::cli::output::{Column, cell, rows};
use crate::cli::{AnsweredNo, prompt};

const COLUMNS: &[Column] =
    &[("MODULE", "module"), ("FLAG", "flag"), ("ANSWER", "answer"), ("MS", "milliseconds"), ("DETAIL", "detail")];
const IDENTITY: &[Column] =
    &[("Credential", "credential"), ("Asserted groups", "asserted_groups"), ("Expires", "expires"), ("Only", "only")];

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Run a login chain and show each module's answer, without logging in; exit 0 if it would succeed
    #[command(after_help = "Examples:
  wardmq login test alice
  wardmq login test alice --chain staff --from 10.1.2.3 --password-stdin < alice.password")]
    Test {
        /// The name that the client would send, without a realm; "" for none
        #[arg(required_unless_present = "anonymous")]
        user: Option<String>,
        /// The chain to run [default: default]
        #[arg(long, value_name = "NAME")]
        chain: Option<String>,
        /// The address that the client seems to come from [default: 127.0.0.1]
        #[arg(long, value_name = "IP")]
        from: Option<IpAddr>,
        /// Read the password or token from standard input
        #[arg(long)]
        password_stdin: bool,
        /// Present nothing, as the ANONYMOUS mechanism does
        #[arg(long, conflicts_with_all = ["password_stdin", "user"])]
        anonymous: bool,
    },
}

impl Command {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        let Self::Test { user, chain, from, password_stdin, anonymous } = self;
        let secret = (!anonymous).then(|| prompt::password("Password or token: ", password_stdin)).transpose()?;
        cli.load_chains().await?;
        let test = json!({"user": user.unwrap_or_default(), "secret": secret.as_deref(), "chain": chain, "from": from});
        let trial = cli.post(Route::ward("login-test"), test).await?;
        let identity = &trial["identity"];
        cli.out.show(&trial, |page| {
            page.table(&trial["modules"], COLUMNS);
            page.line("");
            if identity.is_null() {
                page.line(format_args!("Refused: {}", cell(&trial["refusal"])));
            } else {
                page.line(format_args!("Accepted as {}", cell(&identity["name"])));
                page.fields(identity, IDENTITY);
                let unknown = rows(&identity["unknown_groups"]).iter().map(cell);
                page.list(
                    "There are no such groups here; correct the module's `groups`, or use `wardmq group add`:",
                    unknown,
                );
            }
        })?;
        if identity.is_null() { Err(AnsweredNo.into()) } else { Ok(()) }
    }
}
