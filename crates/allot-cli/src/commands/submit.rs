//! `allot submit`: runs the stages of a job file.

use allot_options::SubmitOptions;
use clap::Args;

use super::global_options::GlobalOptions;
use super::sending::SendOptions;
use crate::attach::StatusForm;
use crate::output::console;
use crate::settings;

#[derive(Debug, Args)]
pub(super) struct SubmitArgs {
    #[command(flatten)]
    options: SubmitOptions,
    #[command(flatten)]
    pub(super) sending: SendOptions,
}

pub(super) async fn submit(SubmitArgs { options, sending }: SubmitArgs, global: &GlobalOptions) -> anyhow::Result<u8> {
    let settings = settings::load(&global.sources(sending.roles()))?;
    let prepared = console::with_warnings(|warnings| options.prepare(&settings, warnings))?;
    sending.send(prepared, &settings, StatusForm::SuccessOrFailure).await
}
