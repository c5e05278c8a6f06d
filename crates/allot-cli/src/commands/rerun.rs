//! `allot rerun`: runs a command or a gang again, or those tasks of a job that did not succeed.

use allot_client::BadInput;
use allot_options::RerunOptions;
use clap::Args;

use super::global_options::GlobalOptions;
use super::sending::SendOptions;
use crate::attach::{NewWork, StatusForm, stdin};
use crate::output::console;

#[derive(Debug, Args)]
#[command(after_help = "What is not given stays as it was, whatever default is shown here.")]
#[command(mut_arg("local", |arg| arg.hide(true)), mut_arg("fake", |arg| arg.hide(true)))]
pub(super) struct RerunArgs {
    #[command(flatten)]
    options: RerunOptions,
    #[command(flatten)]
    sending: SendOptions,
}

pub(super) async fn rerun(RerunArgs { options, sending }: RerunArgs, global: &GlobalOptions) -> anyhow::Result<u8> {
    if sending.local {
        return Err(BadInput("a private cluster has no earlier work to run again; leave --local out".into()).into());
    }
    let mut request = console::with_warnings(|warnings| options.request(warnings))?;
    request.command.get_or_insert_default().open_stdin = !sending.follow.detach && stdin::is_present();
    sending.follow.send(&global.connect().await?, NewWork::Rerun(request.into()), StatusForm::ByKind).await
}
