//! Man pages and shell completions, made from the command lines themselves.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::daemon::master::MasterArgs;
use crate::daemon::worker::WorkerArgs;
use crate::output::console;

const SIGNALS: &str = ".SH SIGNALS\nTERM and INT stop it and leave all work running. HUP reloads its settings.\n";
const FILES: &str = "\
.SH FILES
.TP
/etc/allot/allot.conf
The machine's settings. \\fBallot settings\\fR lists the keys.
.TP
/usr/share/doc/allot/README.md
The manual's first page; below /usr/local if it came from the tarball.
";

#[derive(Debug, Args)]
pub(super) struct CompletionsArgs {
    /// Which shell
    shell: Shell,
    /// Which program
    #[arg(default_value = "allot", value_parser = ["allot", "allot-master", "allot-worker"])]
    program: String,
}

#[derive(Debug, Args)]
pub(super) struct ManPagesArgs {
    /// Where to
    folder: PathBuf,
}

fn programs(client: clap::Command) -> [clap::Command; 3] {
    [client, MasterArgs::command(), WorkerArgs::command()]
}

pub(super) fn print_completions(args: &CompletionsArgs, client: clap::Command) -> anyhow::Result<()> {
    let name = &args.program;
    let (mut script, mut programs) = (Vec::new(), programs(client));
    let program = programs.iter_mut().find(|it| it.get_name() == name).context("there is no such program")?;
    clap_complete::generate(args.shell, program, name, &mut script);
    Ok(console::print(String::from_utf8_lossy(&script).trim_end())?)
}

fn write_pages(command: &clap::Command, folder: &Path) -> std::io::Result<()> {
    let source = concat!("Allot ", env!("CARGO_PKG_VERSION"));
    let usage = command.clone().render_usage().to_string();
    let usage = usage.trim_start_matches("Usage: ").to_owned();
    let page = clap_mangen::Man::new(command.clone().override_usage(usage)).source(source).manual("Allot");
    let mut file = std::fs::File::create(folder.join(page.get_filename()))?;
    page.render(&mut file)?;
    let is_daemon = command.get_name().starts_with("allot-");
    file.write_all([if is_daemon { SIGNALS } else { "" }, FILES].concat().as_bytes())?;
    for subcommand in command.get_subcommands().filter(|it| !it.is_hide_set()) {
        write_pages(subcommand, folder)?;
    }
    Ok(())
}

pub(super) fn write_man_pages(ManPagesArgs { folder }: &ManPagesArgs, client: clap::Command) -> anyhow::Result<()> {
    let write = |program: clap::Command| {
        let mut program = program.disable_help_subcommand(true);
        program.build();
        write_pages(&program, folder)
    };
    let written = std::fs::create_dir_all(folder).and_then(|()| programs(client).into_iter().try_for_each(write));
    written.map_err(|error| anyhow::anyhow!("cannot write into {}: {error}; name another folder", folder.display()))
}
