//! `allot run`: turns the command line into a single command or an array.

use allot_config::{Role, Settings, Sources};
use allot_core::{Request, quoted};
use allot_proto::v1::command::Output;
use allot_proto::{Invocation, v1};

use crate::args::{self, RunArgs};
use crate::attach::raw_terminal;
use crate::attach::stdin;
use crate::commands::send;
use crate::exit::Usage;
use crate::output::console;
use crate::stage;

fn single(
    args: &RunArgs,
    settings: &Settings,
    command: v1::Command,
    into: &mut v1::SubmitRequest,
) -> anyhow::Result<Vec<Request>> {
    let is_tag_idle = args.launch.follow.tag && args.gang.is_none();
    for (flag, is_given) in [("--tag", is_tag_idle), ("--stop-after", args.launch.stop_after.is_some())] {
        if is_given {
            return Err(
                Usage(format!("{flag} is for several tasks; add --array or --each-line, or leave it out")).into()
            );
        }
    }
    let wanted = settings.command()?;
    console::warn_all(&wanted.warnings);
    into.gang_size = args.gang.unwrap_or(0);
    if let Some(Output::OutputPath(pattern)) = command.output.as_ref().filter(|_| into.gang_size > 1)
        && !pattern.contains("{task}")
    {
        return Err(
            Usage("the members would overwrite each other's --output; put {task} in it for the rank".into()).into()
        );
    }
    let open_stdin = !args.launch.follow.detach && args.gang.is_none() && stdin::is_present();
    let command = v1::Command {
        open_stdin,
        terminal: args.pty.then(raw_terminal::size),
        ..command.on_top_of(into.command.as_ref())
    };
    Invocation::try_from(&command)?;
    (into.command, into.request) = (Some(command), Some((&wanted.request).into()));
    (into.retries, into.wait_for_workers) = (args.retries.unwrap_or(wanted.retries), wanted.wait_for_workers);
    Ok(vec![wanted.request])
}

fn array(
    args: &RunArgs,
    settings: &Settings,
    command: v1::Command,
    into: &mut v1::SubmitRequest,
) -> anyhow::Result<Vec<Request>> {
    let wanted = settings.array()?;
    if args.command.iter().any(|word| word == "{}") {
        console::say("warning: {} is passed on as it is; {entry} is the line, and {task} the number");
    }
    console::warn_all(&wanted.warnings);
    let mut stage = v1::Stage {
        command: Some(command),
        lines: args.each_line.as_deref().map(stage::read_lines).transpose()?.unwrap_or_default(),
        retries: args.retries.unwrap_or(wanted.retries),
        max_running: args.max_running,
        ..stage::from_settings(&wanted, &wanted.profile)
    };
    if let Some(text) = &args.array {
        stage::set_tasks(&mut stage, text)
            .map_err(|problem| Usage(format!("--array is {}; {problem}", quoted(text))))?;
    }
    let job = into.job.insert(v1::Job { stages: vec![stage], stop_after: args.launch.stop_after });
    into.wait_for_workers = wanted.wait_for_workers;
    Ok(send::review(&send::check_job(job, into.command.as_ref())?))
}

pub(crate) async fn run(mut args: RunArgs, sources: impl FnOnce(&[Role]) -> Sources) -> anyhow::Result<u8> {
    if args.pty && std::env::var_os("TERM").is_some() {
        // Even a clean environment needs it, or the terminal is of little use.
        args.launch.env.insert(0, "TERM".into());
    }
    let settings = args::load(&args.needs.add_to(sources(send::roles(&args.launch)))?)?;
    let mut submission = send::blank(&args.launch)?;
    let command = v1::Command {
        time_limit_ms: args.time_limit.unwrap_or_default().as_millis() as u64,
        output: args.output.clone(),
        ..Invocation { argv: args.command.clone(), ..Default::default() }.into()
    };
    let describe = if args.array.is_some() || args.each_line.is_some() { array } else { single };
    let needs = describe(&args, &settings, command, &mut submission)?;
    send::launch(&args.launch, &settings, submission, &needs, |own| own).await
}
