//! The service that clients call.

use std::pin::Pin;

use allot_core::{Address, Event, ResourceName, WorkerId};
use allot_proto::v1;
use allot_proto::v1::cluster_service_server::ClusterService;
use allot_proto::v1::relay_request::Message;
use allot_proto::v1::relay_response::Call;
use allot_proto::v1::watch_response::Change;
use futures_util::{Stream, StreamExt, TryStreamExt};
use tonic::{Request, Response, Status, Streaming};

use super::{drive_stream, worker_service};
use crate::api::relay::Relays;
use crate::auth::caller::Caller;
use crate::auth::keyring::Keyring;
use crate::engine::Engine;
use crate::engine::run_loop::Handle;
use crate::rejection::Rejection;
use crate::state::State;
use crate::submissions::spec::Submission;
use crate::views::paging::{self, page};
use crate::views::usage;
use crate::{clock, views};

const MAX_STDIN_BYTES: usize = 2 << 20;

pub(crate) struct ClusterApi {
    pub(crate) engine: Handle,
    pub(crate) relays: Relays,
    /// What other masters know this one by, if there can be others.
    pub(crate) address: String,
    pub(crate) web_port: Option<u16>,
    pub(crate) keyring: Option<Keyring>,
}

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

impl ClusterApi {
    async fn admit(&self, caller: Caller, wire: v1::SubmitRequest) -> Result<Option<v1::Application>, Rejection> {
        let submission = match wire.job {
            // Checking a million lines must not hold up heartbeats.
            Some(_) => tokio::task::spawn_blocking(|| wire.try_into()).await.unwrap_or(Err(Rejection::Interrupted)),
            None => Submission::try_from(wire),
        }?;
        let who = caller.clone();
        let app = self.engine.call(move |engine| engine.submit_for(&who, submission), view).await?;
        app.iter().for_each(|app| tracing::info!("{caller} submitted {}", app.id));
        Ok(app)
    }

    async fn set_cordon(
        &self,
        (caller, request): (Caller, v1::CordonRequest),
        is_lifted: bool,
    ) -> Result<v1::CordonResponse, Rejection> {
        let show = move |Engine { state, .. }: &mut Engine, (id, at): (WorkerId, Option<(ResourceName, Address)>)| {
            let what = at.as_ref().map(|(name, address)| format!("{name} {address} of ")).unwrap_or_default();
            tracing::info!("{caller} {} {what}worker {id}", if is_lifted { "uncordoned" } else { "cordoned" });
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
        read: fn(&State, (Caller, Q)) -> Result<T, Rejection>,
    ) -> Reply<T> {
        let request = open(request)?;
        Ok(Response::new(self.engine.query(move |state| read(state, request)).await?))
    }
}

fn open<T>(request: Request<T>) -> Result<(Caller, T), Rejection> {
    Ok((Caller::of(&request)?, request.into_inner()))
}

fn view(engine: &mut Engine, number: u64) -> Result<Option<v1::Application>, Rejection> {
    Ok(Some(views::application(&engine.state, engine.state.find(&number.to_string())?)))
}

#[tonic::async_trait]
impl ClusterService for ClusterApi {
    type DriveStream = Replies<v1::DriveResponse>;
    type WatchStream = Replies<v1::WatchResponse>;
    type ReadTaskLogsStream = Replies<v1::ReadTaskLogsResponse>;
    type ReadLogsStream = Replies<v1::ReadLogsResponse>;

    async fn submit(&self, request: Request<v1::SubmitRequest>) -> Reply<v1::SubmitResponse> {
        let (caller, wire) = open(request)?;
        let application = self.admit(caller, v1::SubmitRequest { owner: None, ..wire }).await?;
        Ok(Response::new(v1::SubmitResponse { application }))
    }

    async fn rerun(&self, request: Request<v1::RerunRequest>) -> Reply<v1::RerunResponse> {
        let (caller, request) = open(request)?;
        let who = caller.clone();
        let remainder = move |engine: &mut Engine| {
            let app = who.own(&engine.state, &request.app_id)?;
            engine.state.submission(app).remainder(app, request)
        };
        let mut wire = self.engine.read(remainder).await?;
        // It runs under the caller's account, unless an administrator has it run again for someone else.
        wire.owner.take_if(|owner| owner.user == caller.token.user);
        Ok(Response::new(v1::RerunResponse { application: self.admit(caller, wire).await? }))
    }

    async fn kill(&self, request: Request<v1::KillRequest>) -> Reply<v1::KillResponse> {
        let (caller, v1::KillRequest { app_id }) = open(request)?;
        let who = caller.clone();
        let kill = move |engine: &mut Engine| {
            let app = who.own(&engine.state, &app_id)?;
            let (id, had_ended) = (app.id.clone(), app.state.has_ended());
            engine.apply(Event::Kill(id.clone()));
            Ok((id, had_ended))
        };
        let show = move |engine: &mut Engine, (id, had_ended): (allot_core::AppId, bool)| {
            if !had_ended {
                tracing::info!("{caller} killed {id}");
            }
            view(engine, id.number())
        };
        Ok(Response::new(v1::KillResponse { application: self.engine.call(kill, show).await? }))
    }

    async fn drive(&self, request: Request<Streaming<v1::DriveRequest>>) -> Reply<Self::DriveStream> {
        let (caller, mut requests) = open(request)?;
        let first = worker_service::first(&mut requests).await?;
        Ok(Response::new(drive_stream::open((self.engine.clone(), caller), first, requests).await?.boxed()))
    }

    async fn drain(&self, request: Request<v1::DrainRequest>) -> Reply<v1::DrainResponse> {
        let (caller, request) = open(request)?;
        let drain = move |engine: &mut Engine| {
            let id = engine.state.find_worker(&request.worker)?;
            engine.apply(Event::Draining(id.clone(), true));
            Ok(id)
        };
        let show = move |engine: &mut Engine, id| {
            tracing::info!("{caller} drained worker {id}");
            Ok(engine.state.cluster.worker(&id).map(|it| views::worker(&engine.state, &id, it)))
        };
        Ok(Response::new(v1::DrainResponse { worker: self.engine.call(drain, show).await? }))
    }

    async fn cordon(&self, request: Request<v1::CordonRequest>) -> Reply<v1::CordonResponse> {
        Ok(Response::new(self.set_cordon(open(request)?, false).await?))
    }

    async fn uncordon(&self, request: Request<v1::UncordonRequest>) -> Reply<v1::UncordonResponse> {
        let (caller, v1::UncordonRequest { worker, resource, address }) = open(request)?;
        let request = v1::CordonRequest { worker, resource, address, reason: String::new() };
        let v1::CordonResponse { worker, device } = self.set_cordon((caller, request), true).await?;
        Ok(Response::new(v1::UncordonResponse { worker, device }))
    }

    async fn forget(&self, request: Request<v1::ForgetRequest>) -> Reply<v1::ForgetResponse> {
        let (caller, v1::ForgetRequest { worker: name, force }) = open(request)?;
        let forget = move |engine: &mut Engine| {
            let id = engine.state.find_worker(&name)?;
            let worker = engine.state.cluster.worker(&id).map(|it| views::worker(&engine.state, &id, it));
            engine.forget(&id, force).map(|()| (id, v1::ForgetResponse { worker }))
        };
        let (id, response) = self.engine.call(forget, |_, done| Ok(done)).await?;
        tracing::info!("{caller} forgot worker {id}");
        Ok(Response::new(response))
    }

    async fn get_caller(&self, request: Request<v1::GetCallerRequest>) -> Reply<v1::GetCallerResponse> {
        self.engine.check()?;
        Ok(Response::new(v1::GetCallerResponse { token: Some(v1::Token::clone(&Caller::of(&request)?.token)) }))
    }

    async fn create_token(&self, request: Request<v1::CreateTokenRequest>) -> Reply<v1::CreateTokenResponse> {
        let (caller, request) = open(request)?;
        let by = caller.token.name.clone();
        let create = move |engine: &mut Engine| match engine.takes_tokens() {
            true => engine.state.tokens.create(engine.now.wall, request, &by),
            false => Err(Rejection::NoTokens),
        };
        let response = self.engine.call(create, |_, response| Ok(response)).await?;
        for token in response.token.iter() {
            tracing::info!("{caller} made the token {} for {} as {}", token.name, token.user, token.role().word());
        }
        Ok(Response::new(response))
    }

    async fn list_tokens(&self, request: Request<v1::ListTokensRequest>) -> Reply<v1::ListTokensResponse> {
        self.query(request, |state, (_, request)| {
            let records = state.tokens.records.range(request.page_token..);
            let items = records.map(|(name, record)| (name, record.token.clone().unwrap_or_default()));
            let (tokens, next_page_token) = page(request.page_size, items);
            Ok(v1::ListTokensResponse { tokens, next_page_token })
        })
        .await
    }

    async fn revoke_token(&self, request: Request<v1::RevokeTokenRequest>) -> Reply<v1::RevokeTokenResponse> {
        let (caller, v1::RevokeTokenRequest { name }) = open(request)?;
        let revoke = move |engine: &mut Engine| engine.state.tokens.revoke(engine.now.wall, name);
        let response = self.engine.call(revoke, |_, response| Ok(response)).await?;
        response.token.iter().for_each(|token| tracing::info!("{caller} revoked the token {}", token.name));
        Ok(Response::new(response))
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
        self.query(request, |state, (caller, request)| {
            let application = Some(caller.screen(views::application(state, caller.visible(state, &request.app_id)?)));
            Ok(v1::GetApplicationResponse { application })
        })
        .await
    }

    async fn list_applications(
        &self,
        request: Request<v1::ListApplicationsRequest>,
    ) -> Reply<v1::ListApplicationsResponse> {
        self.query(request, |state, (caller, request)| {
            let wanted: std::collections::BTreeSet<_> = request.states.into_iter().collect();
            let items = (state.cluster.applications(paging::number(&request.page_token)?))
                .filter(|app| wanted.is_empty() || wanted.contains(&v1::ApplicationState::from(app.state).into()))
                .filter(|app| caller.sees(&app.user))
                .map(|app| (app.id.number(), caller.screen(views::application(state, app))));
            let (applications, next_page_token) = page(request.page_size, items);
            Ok(v1::ListApplicationsResponse { applications, next_page_token })
        })
        .await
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
        self.query(request, |state, request| usage::list(state, request, clock::wall())).await
    }

    async fn get_web_link(&self, request: Request<v1::GetWebLinkRequest>) -> Reply<v1::GetWebLinkResponse> {
        let port = self.engine.check().and(self.web_port.ok_or(Rejection::NoWeb))?.into();
        let path = crate::auth::sessions::sign_in_path(self.keyring.as_ref(), &Caller::of(&request)?)?;
        Ok(Response::new(v1::GetWebLinkResponse { port, path, has_tls: self.keyring.is_some() }))
    }

    async fn watch(&self, request: Request<v1::WatchRequest>) -> Reply<Self::WatchStream> {
        let (caller, v1::WatchRequest { app_id }) = open(request)?;
        let who = caller.clone();
        let add = move |engine: &mut Engine| {
            let app = (!app_id.is_empty()).then(|| who.visible(&engine.state, &app_id)).transpose()?;
            Ok(engine.watchers.add(&engine.state, app))
        };
        let screen = move |response: v1::WatchResponse| {
            let change = match response.change {
                Some(Change::Application(app)) => {
                    caller.sees(&app.user).then(|| Change::Application(caller.screen(app)))
                }
                other => other,
            };
            std::future::ready(Ok(change.map(|change| v1::WatchResponse { change: Some(change) })))
        };
        Ok(Response::new(self.engine.read(add).await?.try_filter_map(screen).err_into().boxed()))
    }

    async fn read_logs(&self, request: Request<v1::ReadLogsRequest>) -> Reply<Self::ReadLogsStream> {
        let (caller, request) = open(request)?;
        let (app_id, index) = (request.app_id.clone(), request.executor_index);
        let answers = self.relays.open(&self.engine, (caller, app_id), index, Call::ReadLogs(request)).await?;
        let chunks = answers.map_ok(|answer| match answer {
            Message::Logs(chunk) => chunk,
            _ => v1::ReadLogsResponse::default(),
        });
        Ok(Response::new(chunks.err_into().boxed()))
    }

    async fn read_task_logs(&self, request: Request<v1::ReadTaskLogsRequest>) -> Reply<Self::ReadTaskLogsStream> {
        let (caller, request) = open(request)?;
        let (app_id, index) = (request.app_id.clone(), Some(request.executor_index));
        let answers = self.relays.open(&self.engine, (caller, app_id), index, Call::ReadTaskLogs(request)).await?;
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
        let (app_id, index) = (request.app_id.clone(), Some(request.executor_index));
        match self
            .relays
            .open(&self.engine, (caller, app_id), index, Call::WriteStdin(request))
            .await?
            .try_next()
            .await?
        {
            Some(Message::Stdin(response)) => Ok(Response::new(response)),
            _ => Err(Rejection::WorkerFailed("the worker did not answer".into()).into()),
        }
    }
}
