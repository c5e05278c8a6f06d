//! Keeps a started worker connected to a master, and takes it out of service when it is told to stop.

use std::sync::Arc;
use std::time::Duration;

use allot_client::{Backoff, ClientError, Connection};
use allot_proto::v1::Register;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::connection::MasterConnection;
use super::preparation::PreparationService;
use super::state::WorkerState;
use crate::disk::work_dir::{SeenEpoch, WorkDir};
use crate::error::WorkerError;
use crate::os::{machine, network, shutdown};

/// Where every process is sent TERM, the executors may get theirs this much later than the worker.
const TERM_SPREAD: Duration = Duration::from_millis(200);
/// How long after its grace period an executor is waited for. Only a process that outlasts KILL takes longer.
const KILL_TIME: Duration = Duration::from_secs(10);
/// How long a stopping worker waits for a master.
const MASTER_WAIT: Duration = Duration::from_secs(2);
/// And for one that has answered to take the output for its history.
const OUTPUT_WAIT: Duration = Duration::from_secs(8);

pub(crate) struct Service {
    pub(crate) host: String,
    /// Set if the settings give that.
    pub(crate) configured_host: Option<String>,
    pub(crate) work_dir: WorkDir,
    pub(crate) state: WorkerState,
    pub(crate) preparation: Arc<PreparationService>,
    pub(crate) registered: watch::Sender<bool>,
    /// Present while it is registered.
    pub(crate) master: Option<MasterConnection>,
}

impl Service {
    /// Serves, and registers again whenever the link breaks, until `is_done` holds. Fails only if the master will never
    /// accept this worker. Safe to cancel.
    pub(crate) async fn serve_until(
        &mut self,
        client: &Connection,
        is_done: impl Fn(&Self) -> bool,
    ) -> Result<(), WorkerError> {
        let (mut backoff, mut last_complaint) = (Backoff::default(), String::new());
        while !is_done(self) {
            let error = match &mut self.master {
                Some(master) => match master.step(&mut self.state, &mut self.work_dir).await {
                    Ok(()) => continue,
                    Err(error) => error,
                },
                None => match self.register(client).await {
                    Ok(()) => {
                        (backoff, last_complaint) = Default::default();
                        continue;
                    }
                    Err(ClientError::BadRequest(reason)) => return Err(WorkerError::Refused(reason)),
                    Err(error) => client.explain(error),
                },
            };
            self.master = None;
            if error.to_string() != last_complaint {
                last_complaint = error.to_string();
                tracing::warn!("{error}; running work goes on, and this worker keeps trying");
            }
            client.reset_after(&error).await;
            // A device can fail while there is no master. The next link begins with all that has happened.
            let mut pause = std::pin::pin!(backoff.pause());
            while !is_done(self) {
                tokio::select! {
                    biased;
                    () = &mut pause => break,
                    _ = self.state.next_news() => {}
                }
            }
        }
        Ok(())
    }

    async fn register(&mut self, client: &Connection) -> Result<(), ClientError> {
        // First, since it is not known before which of the masters it is.
        client.channel().await?;
        let addresses = network::addresses(self.configured_host.as_deref(), &client.address().await).await;
        let SeenEpoch { cluster_id, epoch, generation } = self.work_dir.seen_epoch();
        let register = Register {
            cluster_id,
            epoch,
            generation,
            attempt: machine::nanoseconds_since_boot(),
            worker_id: self.work_dir.id.to_string(),
            host: self.host.clone(),
            seat: self.work_dir.seat(),
            key: self.work_dir.key.clone(),
            addresses: Some(addresses),
            ..self.state.begin_link()
        };
        let (unsent, preparation) = (self.state.unsent_outputs().clone(), self.preparation.clone());
        let earlier_cluster = register.cluster_id.clone();
        let master = MasterConnection::open(client, register, &mut self.work_dir, unsent, preparation).await?;
        tracing::info!("registered as {} with cluster {}", self.work_dir.id, master.cluster_id.escape_debug());
        if !earlier_cluster.is_empty() && earlier_cluster != master.cluster_id {
            tracing::warn!(
                "this worker was in cluster {} before; unless that cluster was restored from a backup or replaced on \
                 purpose, check spark.master and the token",
                earlier_cluster.escape_debug()
            );
        }
        self.master = Some(master);
        self.registered.send_replace(true);
        Ok(())
    }

    /// Reports the work that ends with the machine, and then tells the master that this worker stops. Other work goes
    /// on. Whatever the master does not hear now stays in the executors' folders for the next worker.
    pub(crate) async fn stop(&mut self, client: &Connection) {
        if self.state.has_lasting_work() {
            let (is_shutting_down, ()) = tokio::join!(shutdown::is_under_way(), sleep(TERM_SPREAD));
            if is_shutting_down {
                tracing::info!("the machine is shutting down, so its work is being ended");
                self.state.shut_down();
            }
            if let Some(grace) = self.state.grace_of_ending_work() {
                let reason = if is_shutting_down { "its machine is shutting down" } else { "it is stopping" };
                self.await_ending_work(client, grace, reason).await;
            }
        }
        if let Some(mut master) = self.master.take()
            && let Ok(Ok(())) = timeout(MASTER_WAIT, master.close(&mut self.state)).await
        {
            // The machine may be about to go for good.
            let _ = timeout(OUTPUT_WAIT, self.state.unsent_outputs().all_sent()).await;
        }
    }

    async fn await_ending_work(&mut self, client: &Connection, grace: Duration, reason: &str) {
        // Or the master would place the work here again, on the devices that it frees.
        let closed = self.state.close(reason);
        self.master.take_if(|master| master.send([closed]).is_err());
        let has_ended = |service: &Self| service.state.grace_of_ending_work().is_none();
        let _ = timeout(grace.saturating_add(KILL_TIME), self.serve_until(client, has_ended)).await;
        let is_in_touch = |service: &Self| service.master.as_ref().is_some_and(MasterConnection::has_desired_state);
        let _ = timeout(MASTER_WAIT, self.serve_until(client, is_in_touch)).await;
    }
}
