//! Streams that pick up where they were after an interruption. A `next` that is dropped half-way loses nothing.

use std::time::Duration;

use allot_proto::v1::watch_response::Change;
use allot_proto::v1::{self, Application};
use tonic::Streaming;

use crate::client::Outage;
use crate::{Client, ClientError};

/// The states of one application.
pub struct AppWatch {
    client: Client,
    app_id: String,
    stream: Option<Streaming<v1::WatchResponse>>,
    outage: Outage,
}

impl AppWatch {
    pub(crate) fn new(client: Client, app_id: String) -> Self {
        Self { client, app_id, stream: None, outage: Outage::default() }
    }

    /// The application as it stands at first, and then after each change. It waits for as long as the master is away.
    /// A state may come twice. Do not call it again once the application has ended.
    pub async fn next(&mut self) -> Result<Application, ClientError> {
        loop {
            match self.receive().await {
                Ok(app) => {
                    self.outage = Outage::default();
                    return Ok(app);
                }
                Err(error) => {
                    self.stream = None;
                    self.client.endure(&mut self.outage, error, Duration::MAX).await?;
                }
            }
        }
    }

    async fn receive(&mut self) -> Result<Application, ClientError> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            None => {
                let request = v1::WatchRequest { app_id: self.app_id.clone() };
                self.stream.insert(self.client.in_time(self.client.stub().await?.watch(request)).await?.into_inner())
            }
        };
        match stream.message().await?.and_then(|response| response.change) {
            Some(Change::Application(app)) => Ok(app),
            _ => Err(ClientError::Interrupted("the master ended the watch".into())),
        }
    }
}

/// The output of one executor: every byte once, in order.
pub struct LogReader {
    client: Client,
    request: v1::ReadLogsRequest,
    stream: Option<Streaming<v1::ReadLogsResponse>>,
    outage: Outage,
}

impl LogReader {
    pub(crate) fn new(client: Client, request: v1::ReadLogsRequest) -> Self {
        Self { client, request, stream: None, outage: Outage::default() }
    }

    /// The next bytes, or none at the end. It waits up to `patience` for a master or worker that is away.
    pub async fn next(&mut self, patience: Duration) -> Result<Option<v1::ReadLogsResponse>, ClientError> {
        loop {
            match self.receive().await {
                Ok(chunk) => return Ok(chunk),
                Err(error) => {
                    self.stream = None;
                    self.client.endure(&mut self.outage, error, patience).await?;
                }
            }
        }
    }

    async fn receive(&mut self) -> Result<Option<v1::ReadLogsResponse>, ClientError> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            None => {
                let stream = self.client.in_time(self.client.stub().await?.read_logs(self.request.clone())).await?;
                self.outage = Outage::default();
                self.stream.insert(stream.into_inner())
            }
        };
        let chunk = stream.message().await?;
        if let Some(chunk) = &chunk {
            self.request.stdout_offset += chunk.stdout.len() as u64;
            self.request.stderr_offset += chunk.stderr.len() as u64;
        }
        Ok(chunk)
    }
}
