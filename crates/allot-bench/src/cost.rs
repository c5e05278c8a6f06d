//! What a phase of load costs: its time, the CPU time on both sides, and how long `status` takes meanwhile.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use allot_client::Client;
use tokio::sync::oneshot;

use crate::report::Samples;
use crate::site::Site;
use crate::{load, process};

const STATUS_EVERY: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(60);

/// Asks for the status over and over, from a thread and a connection of its own.
pub(crate) struct StatusProbe {
    is_done: Arc<AtomicBool>,
    thread: JoinHandle<anyhow::Result<Samples>>,
}

impl StatusProbe {
    /// It waits for a master that is still starting. The receiver hears of the first answer, which is not timed.
    pub(crate) fn start(site: &Site) -> anyhow::Result<(Self, oneshot::Receiver<()>)> {
        let (client, is_done) = (Client::new(&site.for_clients()?, |_| ()), Arc::new(AtomicBool::new(false)));
        let ((ready, connected), seen_done) = (oneshot::channel(), is_done.clone());
        let ask = async move {
            client.reach(PATIENCE).await?;
            client.status().await?;
            let _ = ready.send(());
            let mut times = Samples::default();
            loop {
                let start = Instant::now();
                client.status().await?;
                // The calls that a slow answer has kept from being made would have waited too.
                for wait in std::iter::successors(Some(start.elapsed()), |wait| wait.checked_sub(STATUS_EVERY)) {
                    times.add(wait.as_secs_f64() * 1e3);
                }
                if seen_done.load(Ordering::Relaxed) {
                    return Ok(times);
                }
                tokio::time::sleep_until((start + STATUS_EVERY).into()).await;
            }
        };
        Ok((Self { is_done, thread: std::thread::spawn(|| load::block_on(ask)) }, connected))
    }

    /// Returns the 99th percentile in milliseconds.
    pub(crate) fn finish(self) -> anyhow::Result<f64> {
        self.is_done.store(true, Ordering::Relaxed);
        Ok(self.thread.join().expect("it does not panic")?.percentile(99))
    }
}

pub(crate) struct Cost {
    pub(crate) seconds: f64,
    pub(crate) status_p99_ms: f64,
    pub(crate) master_cpu_seconds: f64,
    pub(crate) own_cpu_seconds: f64,
}

pub(crate) async fn timed<T>(site: &Site, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<(T, Cost)> {
    let (probe, connected) = StatusProbe::start(site)?;
    let _ = connected.await;
    let (start, master_before, own_before) = (Instant::now(), site.master.cpu_seconds()?, process::own_cpu_seconds()?);
    let (result, seconds) = (work.await, start.elapsed().as_secs_f64());
    let (master_cpu_seconds, own_cpu_seconds) =
        (site.master.cpu_seconds()? - master_before, process::own_cpu_seconds()? - own_before);
    let status_p99_ms = probe.finish();
    Ok((result?, Cost { seconds, status_p99_ms: status_p99_ms?, master_cpu_seconds, own_cpu_seconds }))
}
