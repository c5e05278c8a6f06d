//! `allot`: the list of subcommands. Each has a module with its arguments and its work.

mod applications;
mod apps;
mod changes;
mod cluster;
mod cp;
mod discover;
mod doctor;
mod enter;
mod forward;
mod global_options;
mod help;
mod local;
mod login;
mod logs;
mod manuals;
mod plan;
mod profile;
mod replay;
mod rerun;
mod run;
mod sending;
mod spark;
mod submit;
mod teams;
mod tokens;
mod usage;
mod workers;
mod yarn;

use std::ffi::OsString;
use std::process::ExitCode;

use allot_client::{BadInput, Client, OWN_FAILURE};
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tokio::runtime::Builder;

use self::applications::OneApp;
use self::global_options::GlobalOptions;
use self::spark::ForSpark;
pub(crate) use self::spark::driver_main;
use crate::exit::{self, conclude};
use crate::out_of_line::out_of_line;
use crate::output::{Format, console};
use crate::signals;

/// Runs commands on a cluster's GPUs and FPGAs, and answers questions about it.
#[derive(Debug, Parser)]
#[command(name = "allot", version)]
struct ClientArgs {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: GlobalOptions,
}

#[derive(Debug, Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run a command, a gang or an array of tasks, and show its output
    Run(Box<run::RunArgs>),
    /// Run the stages of a job file
    Submit(Box<submit::SubmitArgs>),
    /// Run a command again, or the tasks that did not succeed
    Rerun(Box<rerun::RerunArgs>),
    #[command(flatten)]
    ForSpark(ForSpark),
    /// Run a master and a worker on this machine
    Local(local::LocalArgs),
    #[command(flatten)]
    Remote(RemoteCommand),
    /// Print running, success or failed, for a workflow engine
    Outcome(applications::OutcomeArgs),
    /// Check a token, from stdin or typed, and keep it and the master
    Login(login::LoginArgs),
    /// Check this machine as a worker, and say how to fix what is wrong
    Doctor(Format),
    /// Print this machine's devices in the discovery-script format
    Discover(discover::DiscoverArgs),
    /// Work out where applications would be placed, without a cluster
    Plan(plan::PlanArgs),
    /// Play past work through the scheduler, to try quotas and settings
    Replay(Box<replay::ReplayArgs>),
    /// Work out how many tasks an executor runs at once
    Profile(profile::ProfileArgs),
    /// Work out the containers that Spark would ask YARN for
    Yarn(yarn::YarnArgs),
    /// List every setting, in Markdown
    Settings,
    /// Print the script that completes commands in a shell
    Completions(manuals::CompletionsArgs),
    /// Write the man pages of the three programs
    #[command(hide = true)]
    ManPages(manuals::ManPagesArgs),
}

// The subcommands that need nothing but a connection to the master.
#[derive(Debug, Subcommand)]
#[command(defer = true)]
enum RemoteCommand {
    /// Show totals for the cluster
    Status(Format),
    /// Make, list and revoke tokens
    #[command(subcommand)]
    Token(tokens::TokenCommand),
    /// Set, list and remove teams with their quotas
    #[command(subcommand)]
    Team(teams::TeamCommand),
    /// List the workers
    Workers(Format),
    /// List the devices with their health, load and users
    Devices(Format),
    /// List what runs and waits, everyone's, in the order of the queue
    Ps(apps::PsArgs),
    /// List the applications, with those in the history
    Apps(apps::AppsArgs),
    /// Show device-hours by user and by application
    Usage(usage::UsageArgs),
    /// Print a link that signs a browser in to the web UI
    Ui(Format),
    /// Show one application
    Show(OneApp),
    /// Say what an application is doing or waiting for
    Why(OneApp),
    /// Print an application's stdout and stderr
    Logs(logs::LogsArgs),
    /// Fetch files that work has written in its copy of a snapshot
    Cp(cp::CpArgs),
    /// Wait for applications to end, and exit with their status
    Wait(applications::WaitArgs),
    /// End applications or tasks, and wait for their last process
    Kill(changes::KillArgs),
    /// Start nothing more of applications until they are released
    Hold(changes::ChangeArgs),
    /// Let held applications start
    Release(changes::ChangeArgs),
    /// Stop applications and queue them again under the same ids
    Requeue(changes::ChangeArgs),
    /// Change a time limit, a priority or a limit on running tasks
    Update(changes::UpdateArgs),
    /// Send a signal to the main process of running work
    Signal(changes::SignalArgs),
    /// Run a command beside running work, with its devices
    Exec(enter::ExecArgs),
    /// Return to a command that was started with --pty
    Attach(enter::AttachArgs),
    /// Carry connections from this machine to a port of running work
    Forward(forward::ForwardArgs),
    /// Empty a worker without losing work, and wait for that
    Drain(workers::DrainArgs),
    /// Give a worker or a device no new work; what runs goes on
    Cordon(workers::CordonArgs),
    /// Let a drained or cordoned worker or device take work again
    Uncordon(workers::WorkerOrDevice),
    /// Drop a worker that is gone for good; what ran there is lost
    Forget(workers::ForgetArgs),
}

impl Command {
    fn uses_master(&self) -> bool {
        match self {
            Self::Run(args) => !args.sending.local,
            Self::Submit(args) => !args.sending.local,
            Self::Outcome(_)
            | Self::Remote(_)
            | Self::Rerun(_)
            | Self::ForSpark(ForSpark::SparkSubmit)
            | Self::Login(_)
            | Self::Doctor(_) => true,
            _ => false,
        }
    }
}

pub(crate) fn main() -> ExitCode {
    let (words, for_spark) = spark::split_off_submit::<ClientArgs>(std::env::args_os().collect());
    let parsed = help::grouped(ClientArgs::command()).try_get_matches_from(words);
    let args = match parsed.and_then(|matches| ClientArgs::from_arg_matches(&matches)) {
        Ok(args) => args,
        Err(error) => {
            if let Some(ContextValue::String(word)) = error.get(ContextKind::InvalidSubcommand)
                && let Some(ours) = help::command_for(word).filter(|_| error.kind() == ErrorKind::InvalidSubcommand)
            {
                console::error(format_args!("there is no `allot {word}`; use `allot {ours}`"));
                return 2.into();
            }
            let lenient = ClientArgs::command().ignore_errors(true).try_get_matches().ok();
            if error.use_stderr()
                && lenient.is_some_and(|it| matches!(it.subcommand_name(), Some("run" | "wait" | "exec" | "attach")))
            {
                let _ = error.print();
                return OWN_FAILURE.into();
            }
            error.exit()
        }
    };
    let passes_status_on = matches!(
        args.command,
        Command::Run(_) | Command::Remote(RemoteCommand::Wait(_) | RemoteCommand::Exec(_) | RemoteCommand::Attach(_))
    );
    let is_daemon = matches!(args.command, Command::Local(_));
    let status = conclude(
        Builder::new_current_thread(),
        if passes_status_on { |_| OWN_FAILURE } else { exit::status },
        dispatch(args, for_spark),
    );
    if !is_daemon {
        signals::die_if_ctrl_c_was_pressed();
    }
    status
}

/// Returns the status to exit with.
async fn dispatch(ClientArgs { command, global }: ClientArgs, for_spark: Vec<OsString>) -> anyhow::Result<u8> {
    if global.master.is_some() && !command.uses_master() {
        return Err(BadInput("--master was given, but this command uses no other master; leave it out".into()).into());
    }
    match command {
        Command::Run(args) => return out_of_line(|| run::run(*args, &global)).await,
        Command::Submit(args) => return out_of_line(|| submit::submit(*args, &global)).await,
        Command::Rerun(args) => return out_of_line(|| rerun::rerun(*args, &global)).await,
        Command::ForSpark(command) => return out_of_line(|| command.run(for_spark, &global)).await,
        Command::Remote(command) => {
            let client = global.connect().await?;
            return out_of_line(|| dispatch_remote(&client, command)).await;
        }
        Command::Doctor(format) => return out_of_line(|| doctor::doctor(format, &global)).await,
        Command::Outcome(args) => applications::outcome(args, &global).await?,
        Command::Login(args) => login::login(args, &global).await?,
        Command::Local(args) => out_of_line(|| local::local(args, &global.settings)).await?,
        Command::Discover(args) => discover::discover(&args, &global.settings)?,
        Command::Plan(args) => plan::plan(&args, &global.settings)?,
        Command::Replay(args) => replay::replay(&args, &global.settings)?,
        Command::Profile(args) => profile::profile(&args, &global)?,
        Command::Yarn(args) => yarn::yarn(&args, &global)?,
        Command::Completions(args) => manuals::print_completions(&args, ClientArgs::command())?,
        Command::ManPages(args) => manuals::write_man_pages(&args, ClientArgs::command())?,
        Command::Settings => console::print(allot_config::reference_page().trim_end())?,
    }
    Ok(0)
}

async fn dispatch_remote(client: &Client, command: RemoteCommand) -> anyhow::Result<u8> {
    match command {
        RemoteCommand::Wait(args) => return applications::wait(client, args).await,
        RemoteCommand::Kill(args) => return changes::kill(client, args).await,
        RemoteCommand::Hold(args) => return changes::hold(client, args).await,
        RemoteCommand::Release(args) => return changes::release(client, args).await,
        RemoteCommand::Requeue(args) => return changes::requeue(client, args).await,
        RemoteCommand::Update(args) => return changes::update(client, args).await,
        RemoteCommand::Signal(args) => return changes::signal(client, args).await,
        RemoteCommand::Exec(args) => return enter::exec(client, args).await,
        RemoteCommand::Attach(args) => return enter::attach(client, args).await,
        RemoteCommand::Forward(args) => forward::forward(client, args).await?,
        RemoteCommand::Cp(args) => return cp::cp(client, args).await,
        RemoteCommand::Ps(args) => apps::ps(client, args).await?,
        RemoteCommand::Status(format) => cluster::status(client, format).await?,
        RemoteCommand::Token(command) => tokens::manage(client, command).await?,
        RemoteCommand::Team(command) => teams::manage(client, command).await?,
        RemoteCommand::Workers(format) => workers::list(client, format).await?,
        RemoteCommand::Devices(format) => cluster::devices(client, format).await?,
        RemoteCommand::Apps(args) => apps::list(client, args).await?,
        RemoteCommand::Usage(args) => usage::usage(client, args).await?,
        RemoteCommand::Ui(format) => cluster::web_link(client, format).await?,
        RemoteCommand::Show(args) => applications::show(client, args).await?,
        RemoteCommand::Why(args) => applications::why(client, args).await?,
        RemoteCommand::Logs(args) => logs::logs(client, args).await?,
        RemoteCommand::Drain(args) => workers::drain(client, args).await?,
        RemoteCommand::Cordon(args) => workers::cordon(client, args).await?,
        RemoteCommand::Uncordon(args) => workers::uncordon(client, args).await?,
        RemoteCommand::Forget(args) => workers::forget(client, args).await?,
    }
    Ok(0)
}
