//! The calls of `ClusterService`, with paging and retries taken care of.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use allot_config::Masters;
use allot_proto::v1::change_request::Action;
use allot_proto::v1::cluster_service_client::ClusterServiceClient;
use allot_proto::v1::{self, Application};
use tonic::{Response, Status};

use super::{AppWatch, Backoff, Channel, ClientError, Connection, Driver, LogReader, TaskLogReader};

/// How long an answer may take, and how long a change is tried again after it was cut off.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);
/// Even a query waits this long for a new leader.
const FAILOVER: Duration = Duration::from_secs(10);
/// An interruption shorter than this is not worth a word.
const NOTICE_AFTER: Duration = Duration::from_secs(1);

const SLOW_ANSWER: Duration = Duration::from_secs(5);

pub(crate) type Stub = ClusterServiceClient<Channel>;

/// A client of one cluster. Clones share the connection.
#[derive(Clone)]
pub struct Client {
    connection: Connection,
    notice: Arc<dyn Fn(&str) + Send + Sync>,
    /// Several streams run into the same interruption, and one notice does for all.
    noticed_at: Arc<Mutex<Option<Instant>>>,
}

/// A run of failures of one call or stream.
#[derive(Default)]
pub(crate) struct Outage {
    since: Option<Instant>,
    backoff: Backoff,
}

fn ensure_key(key: &mut String) {
    if key.is_empty() {
        *key = uuid::Uuid::new_v4().to_string();
    }
}

fn maybe_accepted(error: ClientError) -> ClientError {
    match error.is_transient() {
        true => ClientError::Interrupted(format!(
            "{error}; the command may have been accepted all the same, so look in `allot apps`"
        )),
        false => error,
    }
}

impl Client {
    /// Connects, or fails at once unless the masters are choosing a leader. `notice` is given a line for the user
    /// whenever an interruption lasts.
    pub async fn connect(
        masters: &Masters,
        notice: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<Self, ClientError> {
        let client = Self::new(masters, notice);
        client.reach(Duration::ZERO).await.map(|()| client)
    }

    /// Like [`Self::connect`], but it connects only when it is first used.
    pub fn new(masters: &Masters, notice: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { connection: Connection::new(masters), notice: Arc::new(notice), noticed_at: Arc::default() }
    }

    /// Connects if it has not, trying for this long.
    pub async fn reach(&self, patience: Duration) -> Result<(), ClientError> {
        let mut outage = Outage::default();
        while let Err(error) = self.stub().await {
            self.endure(&mut outage, error, patience).await?;
        }
        Ok(())
    }

    pub(crate) fn say(&self, notice: &str) {
        (self.notice)(notice);
    }

    pub(crate) async fn stub(&self) -> Result<Stub, ClientError> {
        Ok(Stub::new(self.noticing(Box::pin(self.connection.channel())).await?))
    }

    /// Gives the call a limited time to be answered.
    pub(crate) async fn in_time<T>(&self, call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
        tokio::time::timeout(PATIENCE, call).await.unwrap_or_else(|_| {
            let master = self.connection.addresses();
            Err(Status::unavailable(format!("no answer from {master} within {PATIENCE:?}; check the master there")))
        })
    }

    /// The same for a call that the master answers by itself, so that a slow answer is worth a notice.
    pub(super) async fn promptly<T>(&self, call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
        self.noticing(Box::pin(self.in_time(call))).await
    }

    /// The call is boxed, or every future above this would carry copies of it.
    async fn noticing<T>(&self, mut call: std::pin::Pin<Box<impl Future<Output = T>>>) -> T {
        if let Ok(answer) = tokio::time::timeout(SLOW_ANSWER, &mut call).await {
            return answer;
        }
        (self.notice)(&format!("waiting for an answer from {}", self.connection.addresses()));
        call.await
    }

    /// Pauses before another try, or gives the error back if it is final or has lasted for `patience`.
    pub(crate) async fn endure(
        &self,
        outage: &mut Outage,
        error: ClientError,
        patience: Duration,
    ) -> Result<(), ClientError> {
        let since = *outage.since.get_or_insert_with(Instant::now);
        let lasted = since.elapsed();
        let may_fail_over = match error {
            ClientError::Interrupted(_) => self.connection.is_among_several().await,
            ClientError::NoLeader(_) => true,
            _ => false,
        };
        if !error.is_transient() || lasted >= if may_fail_over { patience.max(FAILOVER) } else { patience } {
            return Err(self.connection.explain(error));
        }
        if lasted >= NOTICE_AFTER
            && let Ok(mut noticed_at) = self.noticed_at.lock()
            && *noticed_at < Some(since)
        {
            *noticed_at = Some(Instant::now());
            (self.notice)(&format!("{error}; trying again"));
        }
        self.connection.reset_after(&error).await;
        outage.backoff.pause().await;
        Ok(())
    }

    pub(super) async fn call<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        patience: Duration,
        call: impl Fn(Stub) -> F,
    ) -> Result<T, ClientError> {
        let mut outage = Outage { since: Some(Instant::now()), ..Outage::default() };
        loop {
            // Boxed, or every future above this would have room for a request and its answer.
            match Box::pin(async { Ok(call(self.stub().await?).await?) }).await {
                Ok(response) => return Ok(response.into_inner()),
                Err(error) => self.endure(&mut outage, error, patience).await?,
            }
        }
    }

    pub(crate) async fn query<T, F: Future<Output = Result<Response<T>, Status>>>(
        &self,
        call: impl Fn(Stub) -> F,
    ) -> Result<T, ClientError> {
        self.call(Duration::ZERO, |stub| self.promptly(call(stub))).await
    }

    /// Every page of a list. `call` gets the page token; `split` gives a page's items and the next token.
    pub(crate) async fn list<P, T, F: Future<Output = Result<Response<P>, Status>>>(
        &self,
        call: impl Fn(Stub, String) -> F,
        split: fn(P) -> (Vec<T>, String),
    ) -> Result<Vec<T>, ClientError> {
        let (mut all, mut token) = (Vec::new(), String::new());
        loop {
            let (mut items, next) = split(self.query(|stub| call(stub, token.clone())).await?);
            all.append(&mut items);
            token = next;
            if token.is_empty() {
                return Ok(all);
            }
        }
    }

    /// Submits a command or a job. It gets an idempotency key if it has none, so that it runs once however often it is
    /// sent.
    pub async fn submit(&self, request: v1::SubmitRequest) -> Result<Application, ClientError> {
        Ok(self.submit_for_response(request).await?.application.unwrap_or_default())
    }

    /// The same, with all that the master answers.
    pub async fn submit_for_response(&self, mut request: v1::SubmitRequest) -> Result<v1::SubmitResponse, ClientError> {
        self.send_snapshot(&mut request).await?;
        ensure_key(&mut request.idempotency_key);
        let request = &request;
        let call = |mut stub: Stub| self.promptly(async move { stub.submit(request.clone()).await });
        self.call(PATIENCE, call).await.map_err(maybe_accepted)
    }

    /// Submits a command or a gang that has ended anew, or the tasks of a job that did not succeed. It gets a key likewise.
    pub async fn rerun(&self, mut request: v1::RerunRequest) -> Result<v1::RerunResponse, ClientError> {
        ensure_key(&mut request.idempotency_key);
        let request = &request;
        let call = |mut stub: Stub| self.promptly(async move { stub.rerun(request.clone()).await });
        self.call(PATIENCE, call).await.map_err(maybe_accepted)
    }

    /// Asks for an application to end, and returns without waiting for that.
    pub async fn kill(&self, app_id: &str) -> Result<Application, ClientError> {
        let call =
            |mut stub: Stub| self.promptly(async move { stub.kill(v1::KillRequest { app_id: app_id.into() }).await });
        Ok(self.call(PATIENCE, call).await?.application.unwrap_or_default())
    }

    /// Changes a selection of applications, and returns without waiting for what follows. A change that would do harm
    /// if it came twice is not repeated after an interruption.
    pub async fn change(&self, request: &v1::ChangeRequest) -> Result<v1::ChangeResponse, ClientError> {
        let call = |mut stub: Stub| self.promptly(async move { stub.change(request.clone()).await });
        if matches!(request.action, Some(Action::Kill(_) | Action::Hold(_) | Action::Release(_))) {
            return self.call(PATIENCE, call).await;
        }
        // This finds the leader.
        self.caller().await?;
        call(self.stub().await?).await.map(Response::into_inner).map_err(|status| match ClientError::from(status) {
            error if error.is_transient() => ClientError::Interrupted(format!(
                "{error}; the change may have been made all the same, so look in `allot show`"
            )),
            error => error,
        })
    }

    /// What runs and waits.
    pub async fn queue(&self, request: &v1::ListQueueRequest) -> Result<v1::ListQueueResponse, ClientError> {
        self.query(|mut stub| async move { stub.list_queue(request.clone()).await }).await
    }

    /// Asks for a worker to be emptied, and returns without waiting for that.
    pub async fn drain(&self, worker: &str) -> Result<v1::Worker, ClientError> {
        let call =
            |mut stub: Stub| self.promptly(async move { stub.drain(v1::DrainRequest { worker: worker.into() }).await });
        Ok(self.call(PATIENCE, call).await?.worker.unwrap_or_default())
    }

    /// Gives a worker, or one device, no new work.
    pub async fn cordon(&self, request: &v1::CordonRequest) -> Result<v1::CordonResponse, ClientError> {
        self.call(PATIENCE, |mut stub: Stub| self.promptly(async move { stub.cordon(request.clone()).await })).await
    }

    /// Lets a worker, or one device, take work again.
    pub async fn uncordon(&self, request: &v1::UncordonRequest) -> Result<v1::UncordonResponse, ClientError> {
        self.call(PATIENCE, |mut stub: Stub| self.promptly(async move { stub.uncordon(request.clone()).await })).await
    }

    /// Drops a worker that is gone for good, and returns it as it last stood.
    pub async fn forget(&self, worker: &str, force: bool) -> Result<v1::Worker, ClientError> {
        let call = |mut stub: Stub| {
            self.promptly(async move { stub.forget(v1::ForgetRequest { worker: worker.into(), force }).await })
        };
        Ok(self.call(PATIENCE, call).await?.worker.unwrap_or_default())
    }

    /// Totals for the cluster.
    pub async fn status(&self) -> Result<v1::GetStatusResponse, ClientError> {
        self.query(|mut stub| async move { stub.get_status(v1::GetStatusRequest {}).await }).await
    }

    /// One application.
    pub async fn application(&self, app_id: &str) -> Result<Application, ClientError> {
        self.get_application(app_id, false).await
    }

    /// One application whose result the caller waits for, however many others have ended since.
    pub async fn awaited_application(&self, app_id: &str) -> Result<Application, ClientError> {
        self.get_application(app_id, true).await
    }

    async fn get_application(&self, app_id: &str, is_awaited: bool) -> Result<Application, ClientError> {
        let request = || v1::GetApplicationRequest { app_id: app_id.into(), is_awaited };
        let response = self.query(|mut stub| async move { stub.get_application(request()).await }).await?;
        Ok(response.application.unwrap_or_default())
    }

    /// All applications.
    pub async fn applications(&self) -> Result<Vec<Application>, ClientError> {
        self.select(&v1::ListApplicationsRequest::default()).await
    }

    /// The applications that match, oldest first.
    pub async fn select(&self, request: &v1::ListApplicationsRequest) -> Result<Vec<Application>, ClientError> {
        let call = |mut stub: Stub, page_token| async move {
            stub.list_applications(v1::ListApplicationsRequest { page_token, ..request.clone() }).await
        };
        self.list(call, |page| (page.applications, page.next_page_token)).await
    }

    /// All workers.
    pub async fn workers(&self) -> Result<Vec<v1::Worker>, ClientError> {
        let call = |mut stub: Stub, page_token| async move {
            stub.list_workers(v1::ListWorkersRequest { page_size: 0, page_token }).await
        };
        self.list(call, |page| (page.workers, page.next_page_token)).await
    }

    /// All devices.
    pub async fn devices(&self) -> Result<Vec<v1::DeviceUsage>, ClientError> {
        let call = |mut stub: Stub, page_token| async move {
            stub.list_devices(v1::ListDevicesRequest { page_size: 0, page_token }).await
        };
        self.list(call, |page| (page.devices, page.next_page_token)).await
    }

    /// All the rows of device-hours that the request asks for, whatever it says about pages.
    pub async fn usage(&self, request: &v1::ListUsageRequest) -> Result<Vec<v1::UsageRow>, ClientError> {
        let call = |mut stub: Stub, page_token| async move {
            stub.list_usage(v1::ListUsageRequest { page_token, ..request.clone() }).await
        };
        self.list(call, |page| (page.rows, page.next_page_token)).await
    }

    /// A link to the leader's web UI that signs a browser in as this client, if it is opened within ten minutes.
    pub async fn web_link(&self) -> Result<String, ClientError> {
        let link = self.query(|mut stub| async move { stub.get_web_link(v1::GetWebLinkRequest {}).await }).await?;
        let address = self.connection.address().await.with_port(link.port as u16);
        // A browser would warn of the master's own certificate, and nothing leaves the machine.
        let scheme = if link.has_tls && !address.is_loopback() { "https" } else { "http" };
        Ok(format!("{scheme}://{address}/{}", link.path.trim_start_matches('/')))
    }

    /// Feeds a command's input, through any interruption.
    pub async fn write_stdin(&self, request: &v1::WriteStdinRequest) -> Result<v1::WriteStdinResponse, ClientError> {
        let call = |mut stub: Stub| async move { stub.write_stdin(request.clone()).await };
        self.call(Duration::MAX, call).await
    }

    /// Steers a driven application that has been submitted.
    pub fn drive(&self, app_id: &str) -> Driver {
        Driver::new(self.clone(), app_id.into())
    }

    /// The states of one application, as they change.
    pub fn watch(&self, app_id: &str) -> AppWatch {
        AppWatch::new(self.clone(), app_id.into())
    }

    /// Returns the application once it has ended. It waits for as long as the master is away.
    pub async fn wait(&self, app_id: &str) -> Result<Application, ClientError> {
        let mut watch = self.watch(app_id);
        loop {
            let app = watch.next().await?;
            if app.exit.is_some() {
                return Ok(app);
            }
        }
    }

    /// Reads the output of the tasks that ran in one executor of a job.
    pub(crate) fn task_logs(&self, request: v1::ReadTaskLogsRequest) -> TaskLogReader {
        TaskLogReader::new(self.clone(), request)
    }

    /// Reads the output of an executor that runs one command.
    pub fn logs(&self, request: v1::ReadLogsRequest) -> LogReader {
        LogReader::new(self.clone(), request)
    }
}
