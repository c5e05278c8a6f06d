//! Asks a server whether it is well. The executor does this itself, so it goes on while the daemons are away.

use std::error::Error;
use std::time::Duration;

use allot_proto::executor::v1::Spec;
use allot_proto::v1::Command;
use allot_proto::words;
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, sleep, timeout_at};

use crate::os::network::connect_to_loopback;

const PAUSE_WHILE_STARTING: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const CHECKS_PER_TIMEOUT: u32 = 4;

#[derive(Debug, thiserror::Error)]
#[error("the status was {0}")]
struct BadStatus(http::StatusCode);

pub(crate) struct HealthCheck<'a> {
    port: u16,
    path: &'a str,
    timeout: Duration,
}

impl<'a> HealthCheck<'a> {
    /// Of a gang, only rank 0 is asked.
    pub(crate) fn of(spec: &Spec, command: &'a Command) -> Option<Self> {
        let is_asked = !command.health_path.is_empty() && command.gang.as_ref().is_none_or(|member| member.rank == 0);
        let port = *spec.grant.as_ref()?.ports.first().filter(|_| is_asked)? as u16;
        Some(Self { port, path: &command.health_path, timeout: command.health_timeout() })
    }

    async fn request(&self) -> Result<(), Box<dyn Error>> {
        let socket = TokioIo::new(connect_to_loopback(self.port).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await?;
        let request = http::Request::get(self.path).header("host", format!("localhost:{}", self.port));
        let request = request.header("connection", "close").body(String::new())?;
        // The connection ends once the response has been dropped.
        let (status, _) =
            tokio::join!(async move { sender.send_request(request).await.map(|it| it.status()) }, connection);
        match status? {
            status if status.is_success() => Ok(()),
            status => Err(BadStatus(status).into()),
        }
    }

    async fn check_by(&self, deadline: Instant) -> Result<(), Box<dyn Error>> {
        timeout_at(deadline, self.request()).await.unwrap_or_else(|_| Err("there was no answer".into()))
    }

    /// Says whether the server is ready after each check. Returns what is wrong once it has been ready, and then has
    /// failed for the whole timeout. A server may take any time to get ready, as a large model does.
    pub(crate) async fn watch(&self, note_ready: impl Fn(bool), warn: impl FnOnce(&str)) -> String {
        let mut warn = Some(warn);
        while let Err(error) = self.check_by(Instant::now() + self.timeout).await {
            // A server that is still loading says so with a status of 5xx.
            let is_refused = error.downcast_ref::<BadStatus>().is_some_and(|it| !it.0.is_server_error());
            if let Some(warn) = warn.take_if(|_| is_refused) {
                warn(&format!("warning: it is not ready, because for {} {error}; check --health", self.path));
            }
            sleep(PAUSE_WHILE_STARTING).await;
        }
        note_ready(true);
        let mut deadline = None;
        loop {
            let pause = LONGEST_PAUSE.min(self.timeout / CHECKS_PER_TIMEOUT);
            sleep(pause).await;
            let end = *deadline.get_or_insert(Instant::now() + self.timeout);
            let result = self.check_by(end.max(Instant::now() + pause)).await;
            note_ready(result.is_ok());
            match result {
                Ok(()) => deadline = None,
                Err(_) if Instant::now() < end => {}
                Err(error) => {
                    let time = words::duration(self.timeout.as_millis() as u64);
                    return format!("its health check has failed for {time} ({error})");
                }
            }
        }
    }
}
