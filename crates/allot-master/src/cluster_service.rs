//! The service that clients call.

use std::pin::Pin;

use allot_core::{Address, Event, ResourceName, WorkerId};
use allot_proto::v1;
use allot_proto::v1::cluster_service_server::ClusterService;
use allot_proto::v1::relay_request::Message;
use allot_proto::v1::relay_response::Call;
use futures_util::{Stream, StreamExt, TryStreamExt};
use tonic::{Request, Response, Status, Streaming};

use crate::engine::Engine;
use crate::inbox::Handle;
use crate::paging::{self, page};
use crate::rejection::Rejection;
use crate::relay::Relays;
use crate::state::State;
use crate::submission::Submission;
use crate::{drive_service, views, worker_service};

const MAX_STDIN_BYTES: usize = 2 << 20;

pub(crate) struct Clients {
    pub(crate) engine: Handle,
    pub(crate) relays: Relays,
    /// What other masters know this one by, if there can be others.
    pub(crate) address: String,
}

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

impl Clients {
    async fn admit(&self, wire: v1::SubmitRequest) -> Result<Option<v1::Application>, Rejection> {
        let submission = match wire.job {
            // Checking a million lines must not hold up heartbeats.
            Some(_) => tokio::task::spawn_blocking(|| wire.try_into()).await.unwrap_or(Err(Rejection::Interrupted)),
            None => Submission::try_from(wire),
        }?;
        self.engine.call(|engine| engine.submit(submission), view).await
    }

    async fn set_cordon(&self, request: v1::CordonRequest, is_lifted: bool) -> Result<v1::CordonResponse, Rejection> {
        let show = |Engine { state, .. }: &mut Engine, (id, at): (WorkerId, Option<(ResourceName, Address)>)| {
            let worker = state.cluster.worker(&id).ok_or_else(|| Rejection::NoSuchWorker(id.to_string()))?;
            let device = at.as_ref().and_then(|(name, at)| Some((name, worker.ledger().inventory().device(name, at)?)));
            let device = device.map(|device| views::device(state, (&id, worker), device));
            Ok(v1::CordonResponse { worker: Some(views::worker(state, &id, worker)), device })
        };
        self.engine.call(move |engine| engine.cordon(request, is_lifted), show).await
    }

    async fn query<Q: Send + 'static, T: Send + 'static>(
        &self,
        request: Request<Q>,
        read: fn(&State, Q) -> Result<T, Rejection>,
    ) -> Reply<T> {
        let request = request.into_inner();
        Ok(Response::new(self.engine.read(move |engine| read(&engine.state, request)).await?))
    }
}

fn view(engine: &mut Engine, number: u64) -> Result<Option<v1::Application>, Rejection> {
    Ok(Some(views::application(&engine.state, engine.state.find(&number.to_string())?)))
}

#[tonic::async_trait]
impl ClusterService for Clients {
    type DriveStream = Replies<v1::DriveResponse>;
    type WatchStream = Replies<v1::WatchResponse>;
    type ReadTaskLogsStream = Replies<v1::ReadTaskLogsResponse>;
    type ReadLogsStream = Replies<v1::ReadLogsResponse>;

    async fn submit(&self, request: Request<v1::SubmitRequest>) -> Reply<v1::SubmitResponse> {
        Ok(Response::new(v1::SubmitResponse { application: self.admit(request.into_inner()).await? }))
    }

    async fn rerun(&self, request: Request<v1::RerunRequest>) -> Reply<v1::RerunResponse> {
        let request = request.into_inner();
        let remainder = move |engine: &mut Engine| {
            let app = engine.state.find(&request.app_id)?;
            engine.state.submission(app).remainder(app, request)
        };
        let wire = self.engine.read(remainder).await?;
        Ok(Response::new(v1::RerunResponse { application: self.admit(wire).await? }))
    }

    async fn kill(&self, request: Request<v1::KillRequest>) -> Reply<v1::KillResponse> {
        let app_id = request.into_inner().app_id;
        let kill = move |engine: &mut Engine| {
            let id = engine.state.find(&app_id)?.id.clone();
            engine.apply(Event::Kill(id.clone()));
            Ok(id.number())
        };
        Ok(Response::new(v1::KillResponse { application: self.engine.call(kill, view).await? }))
    }

    async fn drive(&self, request: Request<Streaming<v1::DriveRequest>>) -> Reply<Self::DriveStream> {
        let mut requests = request.into_inner();
        let first = worker_service::first(&mut requests).await?;
        Ok(Response::new(drive_service::open(self.engine.clone(), first, requests).await?.boxed()))
    }

    async fn drain(&self, request: Request<v1::DrainRequest>) -> Reply<v1::DrainResponse> {
        let drain = |engine: &mut Engine| {
            let id = engine.state.find_worker(&request.into_inner().worker)?;
            engine.apply(Event::Draining(id.clone(), true));
            Ok(id)
        };
        let show = |engine: &mut Engine, id| {
            Ok(engine.state.cluster.worker(&id).map(|it| views::worker(&engine.state, &id, it)))
        };
        Ok(Response::new(v1::DrainResponse { worker: self.engine.call(drain, show).await? }))
    }

    async fn cordon(&self, request: Request<v1::CordonRequest>) -> Reply<v1::CordonResponse> {
        Ok(Response::new(self.set_cordon(request.into_inner(), false).await?))
    }

    async fn uncordon(&self, request: Request<v1::UncordonRequest>) -> Reply<v1::UncordonResponse> {
        let v1::UncordonRequest { worker, resource, address } = request.into_inner();
        let request = v1::CordonRequest { worker, resource, address, reason: String::new() };
        let v1::CordonResponse { worker, device } = self.set_cordon(request, true).await?;
        Ok(Response::new(v1::UncordonResponse { worker, device }))
    }

    async fn forget(&self, request: Request<v1::ForgetRequest>) -> Reply<v1::ForgetResponse> {
        let v1::ForgetRequest { worker: name, force } = request.into_inner();
        let forget = move |engine: &mut Engine| {
            let id = engine.state.find_worker(&name)?;
            let worker = engine.state.cluster.worker(&id).map(|it| views::worker(&engine.state, &id, it));
            engine.forget(&id, force).map(|()| v1::ForgetResponse { worker })
        };
        Ok(Response::new(self.engine.call(forget, |_, response| Ok(response)).await?))
    }

    async fn get_leader(&self, _: Request<v1::GetLeaderRequest>) -> Reply<v1::GetLeaderResponse> {
        Ok(Response::new(match self.engine.check() {
            Err(Rejection::Standby(standby)) => {
                v1::GetLeaderResponse { is_leader: false, leader: standby.leader().into(), reason: standby.to_string() }
            }
            other => other.map(|()| v1::GetLeaderResponse { is_leader: true, ..Default::default() })?,
        }))
    }

    async fn get_status(&self, request: Request<v1::GetStatusRequest>) -> Reply<v1::GetStatusResponse> {
        let status = self.query(request, |state, _| Ok(views::status(state))).await?;
        Ok(status.map(|status| v1::GetStatusResponse { leader: self.address.clone(), ..status }))
    }

    async fn get_application(&self, request: Request<v1::GetApplicationRequest>) -> Reply<v1::GetApplicationResponse> {
        self.query(request, |state, request| {
            let application = Some(views::application(state, state.find(&request.app_id)?));
            Ok(v1::GetApplicationResponse { application })
        })
        .await
    }

    async fn list_applications(
        &self,
        request: Request<v1::ListApplicationsRequest>,
    ) -> Reply<v1::ListApplicationsResponse> {
        self.query(request, |state, request| {
            let wanted: std::collections::BTreeSet<_> = request.states.into_iter().collect();
            let items = (state.cluster.applications(paging::number(&request.page_token)?))
                .filter(|app| wanted.is_empty() || wanted.contains(&v1::ApplicationState::from(app.state).into()))
                .map(|app| (app.id.number(), views::application(state, app)));
            let (applications, next_page_token) = page(request.page_size, items);
            Ok(v1::ListApplicationsResponse { applications, next_page_token })
        })
        .await
    }

    async fn list_workers(&self, request: Request<v1::ListWorkersRequest>) -> Reply<v1::ListWorkersResponse> {
        self.query(request, |state, request| {
            let items =
                state.cluster.workers(&request.page_token).map(|(id, worker)| (id, views::worker(state, id, worker)));
            let (workers, next_page_token) = page(request.page_size, items);
            Ok(v1::ListWorkersResponse { workers, next_page_token })
        })
        .await
    }

    async fn list_devices(&self, request: Request<v1::ListDevicesRequest>) -> Reply<v1::ListDevicesResponse> {
        self.query(request, |state, request| {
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

    async fn watch(&self, request: Request<v1::WatchRequest>) -> Reply<Self::WatchStream> {
        let app_id = request.into_inner().app_id;
        let add = move |engine: &mut Engine| {
            let app = (!app_id.is_empty()).then(|| engine.state.find(&app_id)).transpose()?;
            Ok(engine.watchers.add(&engine.state, app))
        };
        Ok(Response::new(self.engine.read(add).await?.err_into().boxed()))
    }

    async fn read_logs(&self, request: Request<v1::ReadLogsRequest>) -> Reply<Self::ReadLogsStream> {
        let request = request.into_inner();
        let (app_id, index) = (request.app_id.clone(), request.executor_index);
        let answers = self.relays.open(&self.engine, app_id, index, Call::ReadLogs(request)).await?;
        let chunks = answers.map_ok(|answer| match answer {
            Message::Logs(chunk) => chunk,
            _ => v1::ReadLogsResponse::default(),
        });
        Ok(Response::new(chunks.err_into().boxed()))
    }

    async fn read_task_logs(&self, request: Request<v1::ReadTaskLogsRequest>) -> Reply<Self::ReadTaskLogsStream> {
        let request = request.into_inner();
        let (app_id, index) = (request.app_id.clone(), Some(request.executor_index));
        let answers = self.relays.open(&self.engine, app_id, index, Call::ReadTaskLogs(request)).await?;
        let pages = answers.try_filter_map(|answer| async {
            Ok(if let Message::TaskLogs(page) = answer { Some(page) } else { None })
        });
        Ok(Response::new(pages.err_into().boxed()))
    }

    async fn write_stdin(&self, request: Request<v1::WriteStdinRequest>) -> Reply<v1::WriteStdinResponse> {
        let request = request.into_inner();
        if request.data.len() > MAX_STDIN_BYTES {
            return Err(Rejection::Invalid(format!("`data` is over {MAX_STDIN_BYTES} bytes; send it in parts")).into());
        }
        let (app_id, index) = (request.app_id.clone(), Some(request.executor_index));
        match self.relays.open(&self.engine, app_id, index, Call::WriteStdin(request)).await?.try_next().await? {
            Some(Message::Stdin(response)) => Ok(Response::new(response)),
            _ => Err(Rejection::WorkerFailed("the worker did not answer".into()).into()),
        }
    }
}
