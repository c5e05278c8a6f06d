//! `allot run`: runs a single command, a gang or an array.

use allot_client::Work;
use allot_options::{RunOptions, needs_tasks};
use clap::Args;

use super::global_options::GlobalOptions;
use super::sending::SendOptions;
use crate::attach::{StatusForm, raw_terminal, stdin};
use crate::output::console;
use crate::settings;

#[derive(Debug, Args)]
pub(super) struct RunArgs {
    #[command(flatten)]
    options: RunOptions,
    #[command(flatten)]
    pub(super) sending: SendOptions,
}

pub(super) async fn run(RunArgs { options, sending }: RunArgs, global: &GlobalOptions) -> anyhow::Result<u8> {
    let settings = settings::load(&options.add_to(global.sources(sending.roles()))?)?;
    let mut submission = console::with_warnings(|warnings| options.submission(&settings, warnings))?;
    let follow = &sending.follow;
    if let Work::Command { has_stdin, terminal, .. } = &mut submission.work {
        if follow.tag {
            return Err(needs_tasks("--tag").into());
        }
        if !follow.detach {
            *has_stdin = stdin::is_present();
        }
        *terminal = terminal.map(|_| raw_terminal::size());
    }
    if follow.detach && !matches!(submission.work, Work::Job(_)) && stdin::has_data() {
        console::warn("with --detach the command reads /dev/null, so what is piped in is not sent; pass it in a file");
    }
    sending.send(submission.prepare()?, &settings, StatusForm::PassedOn).await
}
