//! Man pages and shell completions, made from the command lines themselves.

use std::path::Path;

use anyhow::Context;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::args::{ClientArgs, MasterArgs, WorkerArgs};
use crate::terminal;

fn programs() -> [clap::Command; 3] {
    [ClientArgs::command(), MasterArgs::command(), WorkerArgs::command()]
}

pub(crate) fn print_completions(shell: Shell, name: &str) -> anyhow::Result<()> {
    let (mut script, mut programs) = (Vec::new(), programs());
    let program = programs.iter_mut().find(|it| it.get_name() == name).context("there is no such program")?;
    clap_complete::generate(shell, program, name, &mut script);
    Ok(terminal::print(String::from_utf8_lossy(&script).trim_end())?)
}

fn write_pages(command: &clap::Command, folder: &Path) -> std::io::Result<()> {
    let source = concat!("Allot ", env!("CARGO_PKG_VERSION"));
    clap_mangen::Man::new(command.clone()).source(source).manual("Allot").generate_to(folder)?;
    command.get_subcommands().filter(|it| !it.is_hide_set()).try_for_each(|it| write_pages(it, folder))
}

pub(crate) fn write_man_pages(folder: &Path) -> anyhow::Result<()> {
    let write = |program: clap::Command| {
        let mut program = program.disable_help_subcommand(true);
        program.build();
        write_pages(&program, folder)
    };
    let written = std::fs::create_dir_all(folder).and_then(|()| programs().into_iter().try_for_each(write));
    written.map_err(|error| anyhow::anyhow!("cannot write into {}: {error}; name another folder", folder.display()))
}
