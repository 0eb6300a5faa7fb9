//! One file to a command or a family of commands.
//!
//! To add one: write a file with its clap type and an `async fn run(self, cli: &mut Context)`, then list it in
//! [`Command`] and in [`Command::run`].

mod archive;
mod audit;
mod binding;
mod cluster;
mod completions;
mod config;
mod connection;
mod consumer;
mod exchange;
mod explain;
mod federation;
mod grants;
mod group;
mod import;
mod link_uri;
mod log_level;
mod login;
mod manifest;
mod message;
mod migrate;
mod moving;
mod namespace;
mod perf;
mod policy;
mod proxy;
mod queue;
mod refusals;
mod reservation;
mod resource;
mod route;
mod scope;
mod shovel;
mod status;
mod storage;
mod team;
mod token;
mod topology;
mod user;

use clap::Subcommand;

use super::context::Context;
use crate::{serve, startup};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Run the broker
    #[command(after_help = "Examples:
  wardmq serve
  wardmq serve --dev --amqp 127.0.0.1:5673")]
    Serve(startup::ServeArgs),
    Proxy(proxy::Proxy),
    /// Add, change and delete users
    #[command(subcommand)]
    User(user::Command),
    /// Add and show teams: groups that own their names
    #[command(subcommand)]
    Team(team::Command),
    /// Add and delete groups, and change their members
    #[command(subcommand)]
    Group(group::Command),
    /// Create, list and revoke tokens
    #[command(subcommand)]
    Token(token::Command),
    /// Add, change and delete namespaces (AMQP virtual hosts)
    #[command(subcommand)]
    Namespace(namespace::Command),
    /// Give or deny rights by name, whoever owns the resource
    #[command(subcommand)]
    Scope(scope::Command),
    Grant(resource::Grant),
    Revoke(resource::Revoke),
    Transfer(resource::Transfer),
    Grants(grants::Grants),
    Reserve(reservation::Reserve),
    /// List and remove reservations
    #[command(subcommand)]
    Reservation(reservation::Command),
    /// List bindings and other routes, with their authors
    #[command(subcommand)]
    Route(route::Command),
    Refusals(refusals::Refusals),
    Can(explain::Can),
    WhoCan(explain::WhoCan),
    Whoami(explain::Whoami),
    /// List, create, purge and delete queues, and move their messages
    #[command(subcommand)]
    Queue(queue::Command),
    /// List, create and delete exchanges
    #[command(subcommand)]
    Exchange(exchange::Command),
    /// List, create and delete bindings
    #[command(subcommand)]
    Binding(binding::Command),
    /// Set limits and dead-lettering by pattern
    #[command(subcommand)]
    Policy(policy::Command),
    /// Keep moving messages from a queue or an exchange to another, here or on another broker
    #[command(subcommand)]
    Shovel(shovel::Command),
    /// Let exchanges and queues fetch messages from other brokers
    #[command(subcommand)]
    Federation(federation::Command),
    Publish(message::Publish),
    Peek(message::Peek),
    /// List and close connections
    #[command(subcommand)]
    Connection(connection::Connection),
    /// List and close channels
    #[command(subcommand)]
    Channel(connection::Channel),
    /// List consumers, and why each waits
    #[command(subcommand)]
    Consumer(consumer::Command),
    Status(status::Status),
    /// Show the cluster, and change its members or its leader
    #[command(subcommand)]
    Cluster(cluster::Command),
    Completions(completions::Completions),
    /// Read and verify the audit log, and learn from audit mode
    #[command(subcommand)]
    Audit(audit::Command),
    Import(import::Import),
    Migrate(migrate::Migrate),
    Export(manifest::Export),
    Apply(manifest::Apply),
    /// Try a login chain
    #[command(subcommand)]
    Login(login::Command),
    Perf(perf::Perf),
    Backup(storage::Backup),
    Restore(storage::Restore),
    Verify(storage::Verify),
    Repair(storage::Repair),
    LogLevel(log_level::LogLevel),
    /// Work with the configuration file
    #[command(subcommand)]
    Config(config::Command),
}

impl Command {
    pub(super) async fn run(self, cli: &mut Context) -> anyhow::Result<()> {
        match self {
            Self::Serve(args) => serve::run(args, cli.config()?, &cli.registry).await,
            Self::Proxy(command) => command.run(cli).await,
            Self::User(command) => command.run(cli).await,
            Self::Team(command) => command.run(cli).await,
            Self::Group(command) => command.run(cli).await,
            Self::Token(command) => command.run(cli).await,
            Self::Namespace(command) => command.run(cli).await,
            Self::Scope(command) => command.run(cli).await,
            Self::Grant(command) => command.run(cli).await,
            Self::Revoke(command) => command.run(cli).await,
            Self::Transfer(command) => command.run(cli).await,
            Self::Grants(command) => command.run(cli).await,
            Self::Reserve(command) => command.run(cli).await,
            Self::Reservation(command) => command.run(cli).await,
            Self::Route(command) => command.run(cli).await,
            Self::Refusals(command) => command.run(cli).await,
            Self::Can(command) => command.run(cli).await,
            Self::WhoCan(command) => command.run(cli).await,
            Self::Whoami(command) => command.run(cli).await,
            Self::Queue(command) => command.run(cli).await,
            Self::Exchange(command) => command.run(cli).await,
            Self::Binding(command) => command.run(cli).await,
            Self::Policy(command) => command.run(cli).await,
            Self::Shovel(command) => command.run(cli).await,
            Self::Federation(command) => command.run(cli).await,
            Self::Migrate(command) => command.run(cli).await,
            Self::Publish(command) => command.run(cli).await,
            Self::Peek(command) => command.run(cli).await,
            Self::Connection(command) => command.run(cli).await,
            Self::Channel(command) => command.run(cli).await,
            Self::Consumer(command) => command.run(cli).await,
            Self::Status(command) => command.run(cli).await,
            Self::Cluster(command) => command.run(cli).await,
            Self::Completions(command) => command.run(cli),
            Self::Audit(command) => command.run(cli).await,
            Self::Import(command) => command.run(cli).await,
            Self::Export(command) => command.run(cli).await,
            Self::Apply(command) => command.run(cli).await,
            Self::Login(command) => command.run(cli).await,
            Self::Perf(command) => command.run(cli).await,
            Self::Backup(command) => command.run(cli).await,
            Self::Restore(command) => command.run(cli),
            Self::Verify(command) => command.run(cli),
            Self::Repair(command) => command.run(cli).await,
            Self::LogLevel(command) => command.run(cli).await,
            Self::Config(command) => command.run(cli),
        }
    }
}
