//! Where new work is sent, and whether the client stays with it.

use allot_client::{Client, Prepared, reason, waiting_notice};
use allot_config::{Role, Settings};
use allot_proto::v1;
use clap::Args;

use super::global_options::connect;
use crate::attach::{Attachment, NewWork, StatusForm, run_attached};
use crate::daemon::local_cluster::LocalCluster;
use crate::daemon::logging;
use crate::out_of_line::out_of_line;
use crate::output::console;

// Whether and how the client stays with what it has submitted.
#[derive(Debug, Args)]
#[command(next_help_heading = "Submitting")]
pub(super) struct FollowOptions {
    /// Print the application's id and return
    #[arg(long)]
    pub(super) detach: bool,
    /// Begin each line of output with the number of its task
    #[arg(long, conflicts_with = "detach")]
    pub(super) tag: bool,
}

impl FollowOptions {
    /// Sends the work, and stays with it unless told to detach. Returns the status to exit with.
    pub(super) async fn send(&self, client: &Client, work: NewWork, status_form: StatusForm) -> anyhow::Result<u8> {
        if !self.detach {
            return run_attached(client, work, Attachment { is_private: false, tag: self.tag, status_form }).await;
        }
        let app = work.send(client).await?;
        if let Some(notice) = waiting_notice(&app) {
            console::say(notice);
        } else if app.state() == v1::ApplicationState::Failed {
            console::warn(format_args!("{} has failed: {}", app.id, reason(&app)));
        }
        console::print(console::plain(&app.id))?;
        Ok(0)
    }
}

#[derive(Debug, Args)]
pub(super) struct SendOptions {
    #[command(flatten)]
    pub(super) follow: FollowOptions,
    /// Use a private cluster on this machine that lasts as long as the command
    #[arg(long, conflicts_with_all = ["detach", "after", "after_any", "hold"])]
    pub(super) local: bool,
    /// With --local: make devices up instead of finding them, as in gpu=4,fpga=2
    #[arg(long, value_name = "NAME=N,...", requires = "local")]
    fake: Option<String>,
}

impl SendOptions {
    /// Whose settings are read.
    pub(super) fn roles(&self) -> &'static [Role] {
        if self.local { &[Role::Command, Role::Worker] } else { &[Role::Command, Role::Client] }
    }

    /// Sends the work to the cluster of the settings, or to a private one. Returns the status to exit with.
    pub(super) async fn send(
        &self,
        prepared: Prepared,
        settings: &Settings,
        status_form: StatusForm,
    ) -> anyhow::Result<u8> {
        console::warn_all(&prepared.warnings);
        if self.local {
            return out_of_line(|| self.run_privately(prepared, settings, status_form)).await;
        }
        let (client, mut request) = (connect(&settings.masters()?).await?, Box::new(prepared.request));
        // Before Ctrl-C is taken to mean a kill, since there is nothing to kill yet.
        client.send_snapshot(&mut request).await?;
        self.follow.send(&client, NewWork::Submit(request), status_form).await
    }

    async fn run_privately(
        &self,
        prepared: Prepared,
        settings: &Settings,
        status_form: StatusForm,
    ) -> anyhow::Result<u8> {
        let Prepared { request, smallest_executors, .. } = prepared;
        logging::log_warnings();
        if request.wait_for_workers {
            console::warn("spark.allot.waitForWorkers has no effect: no worker joins a private cluster");
        }
        if request.command.as_ref().is_some_and(|command| command.snapshot.is_some()) {
            console::warn("with --local, what it writes in its copy of the snapshot is deleted when it ends");
        }
        let has_several_executors = request.job.is_some() || request.gang_size > 1;
        let cluster =
            LocalCluster::private(settings, self.fake.as_deref(), &smallest_executors, has_several_executors).await?;
        let masters = cluster.masters_for_client();
        let attachment = Attachment { is_private: true, tag: self.follow.tag, status_form };
        let attached =
            async { run_attached(&connect(&masters).await?, NewWork::Submit(request.into()), attachment).await };
        let (status, _left_running) = cluster.run(attached).await?;
        Ok(status)
    }
}
