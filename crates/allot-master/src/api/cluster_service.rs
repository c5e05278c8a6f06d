//! The service that clients call.

use std::pin::Pin;

use allot_proto::v1;
use allot_proto::v1::cluster_service_server::ClusterService;
use allot_proto::v1::relay_request::Message;
use allot_proto::v1::relay_response::Call;
use futures_util::{Stream, StreamExt, TryStreamExt};
use tonic::{Request, Response, Status, Streaming};

use super::forward;
use super::snapshots;
use super::{drive_stream, lists, worker_service};
use crate::api::relay::Relays;
use crate::auth::caller::Caller;
use crate::auth::keyring::{Keyring, secret_driver_id};
use crate::auth::sessions::sign_in_path;
use crate::engine::{Handle, RelayTarget};
use crate::rejection::Rejection;
use crate::snapshots::Snapshots;
use crate::state::State;
use crate::state::entry::Entry;
use crate::submissions::NewSubmission;
use crate::views;
use crate::views::paging::{self, page};

const MAX_STDIN_BYTES: usize = 2 << 20;
const NO_START: &str = "the stream does not begin with `start`; send that first";

pub(crate) struct ClusterApi {
    pub(crate) engine: Handle,
    pub(crate) relays: Relays,
    pub(crate) snapshots: Snapshots,
    /// What other masters know this one by, if there can be others.
    pub(crate) address: String,
    pub(crate) web_port: Option<u16>,
    pub(crate) keyring: Option<Keyring>,
}

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

impl ClusterApi {
    async fn query<Q: Send + 'static, T: Send + 'static>(
        &self,
        request: Request<Q>,
        read: fn(&State, (Caller, Q)) -> Result<T, Rejection>,
    ) -> Reply<T> {
        let request = open(request)?;
        Ok(Response::new(self.engine.query(move |state| read(state, request)).await?))
    }
}

fn open<T>(request: Request<T>) -> Result<(Caller, T), Rejection> {
    Ok((Caller::of(&request)?, request.into_inner()))
}

#[tonic::async_trait]
impl ClusterService for ClusterApi {
    type DriveStream = Replies<v1::DriveResponse>;
    type ForwardStream = Replies<v1::ForwardResponse>;
    type PutSnapshotStream = Replies<v1::PutSnapshotResponse>;
    type ReadFilesStream = Replies<v1::ReadFilesResponse>;
    type ExecStream = Replies<v1::ExecResponse>;
    type WatchStream = Replies<v1::WatchResponse>;
    type ReadTaskLogsStream = Replies<v1::ReadTaskLogsResponse>;
    type ReadLogsStream = Replies<v1::ReadLogsResponse>;

    async fn submit(&self, request: Request<v1::SubmitRequest>) -> Reply<v1::SubmitResponse> {
        let (caller, request) = open(request)?;
        let new = NewSubmission::validate(request).await?;
        if let Some(snapshot) = new.submission.snapshot() {
            self.engine.check()?;
            self.snapshots.claim(&caller.token.user, &snapshot.id).await?;
        }
        let is_spark_driver = new.submission.is_spark_driver();
        let application = self.engine.submit(caller, new).await?;
        let spark_driver_id =
            if is_spark_driver { secret_driver_id(self.keyring.as_ref(), &application.id) } else { String::new() };
        Ok(Response::new(v1::SubmitResponse { application: Some(application), spark_driver_id }))
    }

    async fn rerun(&self, request: Request<v1::RerunRequest>) -> Reply<v1::RerunResponse> {
        let (caller, request) = open(request)?;
        Ok(Response::new(self.engine.rerun(caller, request, &self.snapshots).await?))
    }

    async fn kill(&self, request: Request<v1::KillRequest>) -> Reply<v1::KillResponse> {
        let (caller, request) = open(request)?;
        let killed = self.engine.kill(caller, request.app_id).await?;
        Ok(Response::new(v1::KillResponse { application: Some(killed.application) }))
    }

    async fn requeue(&self, request: Request<v1::RequeueRequest>) -> Reply<v1::RequeueResponse> {
        let (caller, request) = open(request)?;
        Ok(Response::new(v1::RequeueResponse { application: Some(self.engine.requeue(caller, request.app_id).await?) }))
    }

    async fn change(&self, request: Request<v1::ChangeRequest>) -> Reply<v1::ChangeResponse> {
        let (caller, request) = open(request)?;
        Ok(Response::new(self.engine.change(caller, request).await?))
    }

    async fn exec(&self, request: Request<Streaming<v1::ExecRequest>>) -> Reply<Self::ExecStream> {
        let (caller, mut requests) = open(request)?;
        let Some(v1::exec_request::Message::Start(start)) = worker_service::first(&mut requests).await?.message else {
            return Err(Rejection::Invalid(NO_START.into()).into());
        };
        Ok(Response::new(self.relays.exec(&self.engine, caller, start, requests).await?.err_into().boxed()))
    }

    async fn forward(&self, request: Request<Streaming<v1::ForwardRequest>>) -> Reply<Self::ForwardStream> {
        let (caller, mut requests) = open(request)?;
        let Some(v1::forward_request::Message::Start(start)) = worker_service::first(&mut requests).await?.message
        else {
            return Err(Rejection::Invalid(NO_START.into()).into());
        };
        Ok(Response::new(forward::open(&self.engine, &self.relays, caller, start, requests).await?.err_into().boxed()))
    }

    async fn get_snapshot_limits(
        &self,
        _: Request<v1::GetSnapshotLimitsRequest>,
    ) -> Reply<v1::GetSnapshotLimitsResponse> {
        self.engine.check()?;
        let (max_bytes, max_entries) = (self.snapshots.max_bytes(), allot_snapshot::MAX_ENTRIES as u64);
        Ok(Response::new(v1::GetSnapshotLimitsResponse { max_bytes, max_entries }))
    }

    async fn put_snapshot(
        &self,
        request: Request<Streaming<v1::PutSnapshotRequest>>,
    ) -> Reply<Self::PutSnapshotStream> {
        let (caller, requests) = open(request)?;
        Ok(Response::new(snapshots::put(&self.engine, self.snapshots.clone(), caller, requests).await?))
    }

    async fn read_files(&self, request: Request<v1::ReadFilesRequest>) -> Reply<Self::ReadFilesStream> {
        let (caller, request) = open(request)?;
        Ok(Response::new(snapshots::read_files(&self.engine, &self.relays, caller, request).await?.err_into().boxed()))
    }

    async fn list_queue(&self, request: Request<v1::ListQueueRequest>) -> Reply<v1::ListQueueResponse> {
        let (caller, request) = open(request)?;
        Ok(Response::new(lists::queue(&self.engine, caller, request).await?))
    }

    async fn drive(&self, request: Request<Streaming<v1::DriveRequest>>) -> Reply<Self::DriveStream> {
        let (caller, mut requests) = open(request)?;
        let first = worker_service::first(&mut requests).await?;
        Ok(Response::new(drive_stream::open(self.engine.clone(), caller, first, requests).await?.boxed()))
    }

    async fn drain(&self, request: Request<v1::DrainRequest>) -> Reply<v1::DrainResponse> {
        let (caller, request) = open(request)?;
        Ok(Response::new(v1::DrainResponse { worker: self.engine.drain(caller, request.worker).await? }))
    }

    async fn cordon(&self, request: Request<v1::CordonRequest>) -> Reply<v1::CordonResponse> {
        let (caller, request) = open(request)?;
        Ok(Response::new(self.engine.cordon(caller, request).await?))
    }

    async fn uncordon(&self, request: Request<v1::UncordonRequest>) -> Reply<v1::UncordonResponse> {
        let (caller, request) = open(request)?;
        Ok(Response::new(self.engine.uncordon(caller, request).await?))
    }

    async fn forget(&self, request: Request<v1::ForgetRequest>) -> Reply<v1::ForgetResponse> {
        let (caller, request) = open(request)?;
        Ok(Response::new(v1::ForgetResponse { worker: self.engine.forget(caller, request).await? }))
    }

    async fn get_caller(&self, request: Request<v1::GetCallerRequest>) -> Reply<v1::GetCallerResponse> {
        self.engine.check()?;
        Ok(Response::new(v1::GetCallerResponse { token: Some(v1::Token::clone(&Caller::of(&request)?.token)) }))
    }

    async fn create_token(&self, request: Request<v1::CreateTokenRequest>) -> Reply<v1::CreateTokenResponse> {
        let (caller, request) = open(request)?;
        Ok(Response::new(self.engine.create_token(caller, request).await?))
    }

    async fn list_tokens(&self, request: Request<v1::ListTokensRequest>) -> Reply<v1::ListTokensResponse> {
        self.query(request, |state, (_, request)| {
            let records = state.tokens.records.range(request.page_token..);
            let items = records.map(|(name, record)| {
                (name, v1::Token { team: state.team_of(&record.token.user), ..record.token.clone() })
            });
            let (tokens, next_page_token) = page(request.page_size, items);
            Ok(v1::ListTokensResponse { tokens, next_page_token })
        })
        .await
    }

    async fn revoke_token(&self, request: Request<v1::RevokeTokenRequest>) -> Reply<v1::RevokeTokenResponse> {
        let (caller, v1::RevokeTokenRequest { name }) = open(request)?;
        Ok(Response::new(self.engine.revoke_token(caller, name).await?))
    }

    async fn list_teams(&self, request: Request<v1::ListTeamsRequest>) -> Reply<v1::ListTeamsResponse> {
        self.query(request, |state, _| Ok(views::teams::list(state))).await
    }

    async fn set_team(&self, request: Request<v1::SetTeamRequest>) -> Reply<v1::SetTeamResponse> {
        let (caller, request) = open(request)?;
        Ok(Response::new(self.engine.set_team(caller, request).await?))
    }

    async fn remove_team(&self, request: Request<v1::RemoveTeamRequest>) -> Reply<v1::RemoveTeamResponse> {
        let (caller, v1::RemoveTeamRequest { name }) = open(request)?;
        Ok(Response::new(self.engine.remove_team(caller, name).await?))
    }

    async fn get_leader(&self, _: Request<v1::GetLeaderRequest>) -> Reply<v1::GetLeaderResponse> {
        let unix_ms = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        Ok(Response::new(match self.engine.check() {
            Err(Rejection::Standby(standby)) => v1::GetLeaderResponse {
                is_leader: false,
                leader: standby.leader().into(),
                reason: standby.to_string(),
                unix_ms,
            },
            other => other.map(|()| v1::GetLeaderResponse { is_leader: true, unix_ms, ..Default::default() })?,
        }))
    }

    async fn get_status(&self, _: Request<v1::GetStatusRequest>) -> Reply<v1::GetStatusResponse> {
        Ok(Response::new(v1::GetStatusResponse { leader: self.address.clone(), ..self.engine.status().await? }))
    }

    async fn get_application(&self, request: Request<v1::GetApplicationRequest>) -> Reply<v1::GetApplicationResponse> {
        let (caller, request) = open(request)?;
        let app_id = self.engine.resolve(&caller, request.app_id).await?;
        let show =
            move |entry: Entry<'_>| caller.check_visible(entry.app()).map(|()| caller.screen(views::entry(entry)));
        let application = match request.is_awaited {
            true => self.engine.look_up_for_follower(&app_id, show).await?,
            false => self.engine.look_up(&app_id, show).await?,
        };
        Ok(Response::new(v1::GetApplicationResponse { application: Some(application) }))
    }

    async fn list_applications(
        &self,
        request: Request<v1::ListApplicationsRequest>,
    ) -> Reply<v1::ListApplicationsResponse> {
        let (caller, request) = open(request)?;
        Ok(Response::new(lists::applications(&self.engine, caller, request).await?))
    }

    async fn list_workers(&self, request: Request<v1::ListWorkersRequest>) -> Reply<v1::ListWorkersResponse> {
        self.query(request, |state, (_, request)| {
            let items =
                state.cluster.workers(&request.page_token).map(|(id, worker)| (id, views::worker(state, id, worker)));
            let (workers, next_page_token) = page(request.page_size, items);
            Ok(v1::ListWorkersResponse { workers, next_page_token })
        })
        .await
    }

    async fn list_devices(&self, request: Request<v1::ListDevicesRequest>) -> Reply<v1::ListDevicesResponse> {
        self.query(request, |state, (_, request)| {
            let (position, first) = request.page_token.split_once(':').unwrap_or((&request.page_token, ""));
            let position = paging::number(position)?;
            let items = state.cluster.workers(first).flat_map(|(id, worker)| {
                let devices = (0..).zip(worker.ledger().inventory().devices());
                devices
                    .filter(move |(index, _)| id.as_str() != first || *index >= position)
                    .map(move |(index, device)| (format!("{index}:{id}"), views::device(state, (id, worker), device)))
            });
            let (devices, next_page_token) = page(request.page_size, items);
            Ok(v1::ListDevicesResponse { devices, next_page_token })
        })
        .await
    }

    async fn list_usage(&self, request: Request<v1::ListUsageRequest>) -> Reply<v1::ListUsageResponse> {
        let (caller, request) = open(request)?;
        Ok(Response::new(lists::usage(&self.engine, caller, request).await?))
    }

    async fn get_web_link(&self, request: Request<v1::GetWebLinkRequest>) -> Reply<v1::GetWebLinkResponse> {
        let port = self.engine.check().and(self.web_port.ok_or(Rejection::NoWeb))?.into();
        let path = sign_in_path(self.keyring.as_ref(), &Caller::of(&request)?)?;
        Ok(Response::new(v1::GetWebLinkResponse { port, path, has_tls: self.keyring.is_some() }))
    }

    async fn watch(&self, request: Request<v1::WatchRequest>) -> Reply<Self::WatchStream> {
        let (caller, v1::WatchRequest { app_id }) = open(request)?;
        Ok(Response::new(self.engine.watch(caller, app_id).await?.err_into().boxed()))
    }

    async fn read_logs(&self, request: Request<v1::ReadLogsRequest>) -> Reply<Self::ReadLogsStream> {
        let (caller, request) = open(request)?;
        let target = RelayTarget { app_id: request.app_id.clone(), index: request.executor_index };
        let answers = self.relays.open(&self.engine, caller, target, Call::ReadLogs(request)).await?;
        let chunks = answers.map_ok(|answer| match answer {
            Message::Logs(chunk) => chunk,
            _ => v1::ReadLogsResponse::default(),
        });
        Ok(Response::new(chunks.err_into().boxed()))
    }

    async fn read_task_logs(&self, request: Request<v1::ReadTaskLogsRequest>) -> Reply<Self::ReadTaskLogsStream> {
        let (caller, request) = open(request)?;
        let target = RelayTarget { app_id: request.app_id.clone(), index: Some(request.executor_index) };
        let answers = self.relays.open(&self.engine, caller, target, Call::ReadTaskLogs(request)).await?;
        let pages = answers.try_filter_map(|answer| async {
            Ok(if let Message::TaskLogs(page) = answer { Some(page) } else { None })
        });
        Ok(Response::new(pages.err_into().boxed()))
    }

    async fn write_stdin(&self, request: Request<v1::WriteStdinRequest>) -> Reply<v1::WriteStdinResponse> {
        let (caller, request) = open(request)?;
        if request.data.len() > MAX_STDIN_BYTES {
            return Err(Rejection::Invalid(format!("`data` is over {MAX_STDIN_BYTES} bytes; send it in parts")).into());
        }
        let target = RelayTarget { app_id: request.app_id.clone(), index: Some(request.executor_index) };
        match self.relays.open(&self.engine, caller, target, Call::WriteStdin(request)).await?.try_next().await? {
            Some(Message::Stdin(response)) => Ok(Response::new(response)),
            _ => Err(Rejection::WorkerFailed("the worker did not answer".into()).into()),
        }
    }
}
