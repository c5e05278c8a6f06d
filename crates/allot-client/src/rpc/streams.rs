//! Streams that pick up where they were after an interruption. A `next` that is dropped half-way loses nothing.

use std::time::Duration;

use allot_proto::v1::watch_response::Change;
use allot_proto::v1::{self, Application};
use tonic::Streaming;

use super::client::Outage;
use super::{Client, ClientError};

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

/// Declares a reader of a stream that is resumed by offset. `advance` moves the request past a response.
macro_rules! reader {
    ($(#[$doc:meta])* $vis:vis $name:ident, $call:ident($request:ty) -> $response:ty, $advance:expr) => {
        $(#[$doc])*
        $vis struct $name {
            client: Client,
            request: $request,
            stream: Option<Streaming<$response>>,
            outage: Outage,
        }

        impl $name {
            pub(crate) fn new(client: Client, request: $request) -> Self {
                Self { client, request, stream: None, outage: Outage::default() }
            }

            /// The next part, or none at the end. It waits up to `patience` for a master or worker that is away.
            $vis async fn next(&mut self, patience: Duration) -> Result<Option<$response>, ClientError> {
                loop {
                    match self.receive().await {
                        Ok(part) => return Ok(part),
                        Err(error) => {
                            self.stream = None;
                            self.client.endure(&mut self.outage, error, patience).await?;
                        }
                    }
                }
            }

            async fn receive(&mut self) -> Result<Option<$response>, ClientError> {
                let stream = match &mut self.stream {
                    Some(stream) => stream,
                    None => {
                        let stream = self.client.in_time(self.client.stub().await?.$call(self.request.clone())).await?;
                        self.outage = Outage::default();
                        self.stream.insert(stream.into_inner())
                    }
                };
                let advance: fn(&mut $request, &$response) = $advance;
                Ok(stream.message().await?.inspect(|part| advance(&mut self.request, part)))
            }
        }
    };
}

reader!(
    /// The output of a single command's executor: every byte once, in order.
    pub LogReader,
    read_logs(v1::ReadLogsRequest) -> v1::ReadLogsResponse,
    |request, chunk| {
        if let Some((stdout, stderr)) = chunk.stdout_offset.zip(chunk.stderr_offset) {
            (request.stdout_offset, request.stderr_offset) = (stdout, stderr);
            (request.tail_bytes, request.tail_lines) = (None, None);
        }
        request.stdout_offset += chunk.stdout_skipped + chunk.stdout.len() as u64;
        request.stderr_offset += chunk.stderr_skipped + chunk.stderr.len() as u64;
    }
);
reader!(
    /// The output of the tasks in one executor of a job: every byte once, in the order in which it was stored.
    pub(crate) TaskLogReader,
    read_task_logs(v1::ReadTaskLogsRequest) -> v1::ReadTaskLogsResponse,
    |request, page| (request.offset, request.tail_lines) = (page.next_offset, None)
);
