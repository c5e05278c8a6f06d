//! Starts a master, and ties the lives of its engine and its gRPC server together.

mod archiving;
pub(crate) mod controls;
mod election;
mod event_script;
mod fencing;
mod ports;
mod replication;
mod script;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use allot_config::{MasterSettings, Recovery, Token};
use allot_proto::store::v1::archive_service_server::ArchiveServiceServer;
use allot_proto::v1::DESCRIPTOR;
use allot_proto::v1::cluster_service_server::ClusterServiceServer;
use allot_proto::v1::worker_service_server::WorkerServiceServer;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tonic::server::NamedService;
use tonic::transport::Server;
use tonic_health::ServingStatus;
use tonic_reflection::server::Builder as Reflection;

use crate::api::archive_service::{ArchiveApi, MAX_EXCHANGE_BYTES};
use crate::api::cluster_service::ClusterApi;
use crate::api::relay::Relays;
use crate::api::worker_service::WorkerApi;
use crate::auth::keyring::Keyring;
use crate::clock::Clock;
use crate::engine::{Engine, EngineSettings, Handle, Leadership, run_loop};
use crate::rejection::Standby;
use crate::server::controls::Controls;
use crate::server::election::Candidate;
use crate::server::ports::{Port, Ports, public_address};
use crate::snapshots::Snapshots;
use crate::store::StoreError;
use crate::store::etcd::{Etcd, EtcdError};
use crate::store::sqlite::Sqlite;
use crate::transport::acceptor::{Acceptor, Peer, Protocol};
use crate::transport::authoriser::Authoriser;
use crate::web::WebServer;

/// A registration lists every device and executor of its worker.
const MAX_WORKER_MESSAGE_BYTES: usize = 32 << 20;
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
/// Far above a stream's, so that readers who have stopped reading do not hold up others on the same connection.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;

/// Why a master could not start or had to stop.
#[derive(Debug, thiserror::Error)]
pub enum MasterError {
    /// The address cannot be used.
    #[error("cannot listen on {0}: {1}; stop what is using it, or choose another address or --port")]
    Listen(String, io::Error),
    /// The address for Spark's REST protocol cannot be used.
    #[error("cannot listen on {0}: {1}; stop what is using it, or choose another spark.master.rest.port")]
    ListenForRest(String, io::Error),
    /// The address for the web UI cannot be used.
    #[error("cannot listen on {0}: {1}; stop what is using it, or choose another --webui-port")]
    ListenForWeb(String, io::Error),
    /// The store cannot be used.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The store in this folder cannot be read or written.
    #[error(
        "cannot open the store in {}: {}; it is left as it is. If the disk is full, free some space. \
         Otherwise move that folder away, and use --restore with a backup or begin an empty cluster", .0.display(), .1
    )]
    Unreadable(PathBuf, StoreError),
    /// etcd will not have this master as it is set up.
    #[error("{0}")]
    Etcd(String),
    /// The store in etcd cannot be read.
    #[error(
        "cannot open the store in etcd: {0}; it is left as it is. Give all masters a new spark.allot.etcd.prefix, \
         and use --restore with a backup or begin an empty cluster"
    )]
    UnreadableInEtcd(StoreError),
    /// The site's certificate cannot be used.
    #[error("cannot use spark.allot.tls.certFile and spark.allot.tls.keyFile: {0}")]
    Certificate(String),
    /// The server failed.
    #[error("the server failed: {0}")]
    Serve(String),
}

/// How a master comes by its engine.
enum ElectionMode {
    Alone(Box<Engine>),
    Elected(Box<Candidate>),
}

/// A master that has its port, and is ready to run.
pub struct Master {
    ports: Ports,
    election_mode: ElectionMode,
    leadership: watch::Sender<Leadership>,
    controls: Controls,
    snapshots: Snapshots,
}

impl Master {
    /// Takes the ports. A master without etcd also loads its store.
    pub async fn bind(settings: MasterSettings) -> Result<Self, MasterError> {
        let keyring = settings.access.clone().map(|access| Keyring::new(access, settings.recovery == Recovery::None));
        let keyring = keyring.transpose().map_err(MasterError::Certificate)?;
        let ports = Ports::take(&settings).await?;
        let address = public_address(&settings.host, ports.grpc.address);
        let elected_as = matches!(settings.recovery, Recovery::Etcd(_)).then(|| address.clone());
        let scheme = if keyring.is_some() { "https" } else { "http" };
        let web_origin =
            ports.web.as_ref().map(|web| format!("{scheme}://{}", public_address(&settings.host, web.address)));
        let engine_settings =
            EngineSettings { keyring: keyring.clone(), elected_as, web_origin, ..EngineSettings::from(&settings) };
        let MasterSettings { recovery, web, snapshots, .. } = settings;
        let (leadership, leadership_changes) =
            watch::channel(Leadership::Standby(Standby::Leaderless("this one is starting".into())));
        let controls = Controls {
            engine: Handle::new(leadership_changes),
            engine_settings: watch::Sender::new(engine_settings.clone()),
            web: watch::Sender::new(web),
        };
        let start = |store| {
            Engine::start(engine_settings.meters.timed(store), engine_settings.clone(), Clock::new().read())
                .map(Box::new)
        };
        let election_mode = match recovery {
            Recovery::Directory(folder) => {
                ElectionMode::Alone(Sqlite::open(&folder).and_then(start).map_err(|error| match error {
                    StoreError::Database(_) | StoreError::Damaged(..) => MasterError::Unreadable(folder, error),
                    error => error.into(),
                })?)
            }
            Recovery::Etcd(etcd) => {
                engine_settings.archives.check_folder()?;
                let etcd = Etcd::new(&etcd).map_err(|error| MasterError::Etcd(error.to_string()))?;
                // etcd may simply start later, but these will not mend by themselves.
                if let Err(error @ (EtcdError::Denied(..) | EtcdError::Tls(_))) = etcd.leader().await {
                    return Err(MasterError::Etcd(error.to_string()));
                }
                ElectionMode::Elected(Box::new(Candidate {
                    etcd,
                    address,
                    engine_settings: controls.engine_settings.subscribe(),
                }))
            }
            _ => ElectionMode::Alone(Sqlite::in_memory().and_then(start)?),
        };
        if let (ElectionMode::Alone(engine), Some(keyring)) = (&election_mode, &keyring) {
            let folder = keyring.settings().folder.clone().unwrap_or_default();
            keyring.write_files(&engine.state().tokens).map_err(|error| StoreError::Folder(folder, error))?;
        }
        Ok(Self { ports, election_mode, leadership, controls, snapshots: Snapshots::new(snapshots) })
    }

    /// What it has written to `admin.token` and `worker.token`. A master on etcd has none until it runs.
    pub fn own_tokens(&self) -> Option<[Token; 2]> {
        self.controls.engine_settings.borrow().keyring.as_ref()?.own_tokens()
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.ports.grpc.address
    }

    /// Where it serves the web UI, if it does.
    pub fn web_address(&self) -> Option<SocketAddr> {
        self.ports.web.as_ref().map(|port| port.address)
    }

    /// A handle for while it runs.
    pub fn controls(&self) -> Controls {
        self.controls.clone()
    }

    /// Serves until `stop` completes. Running work is not touched.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), MasterError> {
        let Self { ports: Ports { grpc, rest, web }, election_mode, leadership, controls, snapshots } = self;
        let EngineSettings { keyring, meters, archives, worker_timeout: timeout, .. } =
            controls.engine_settings.borrow().clone();
        let (engine, relays) = (controls.engine.clone(), Relays::default());
        let address = if let ElectionMode::Elected(candidate) = &election_mode {
            candidate.address.clone()
        } else {
            String::new()
        };
        let web_port = web.as_ref().map(|port| port.address.port());
        let clients = ClusterApi {
            engine: engine.clone(),
            relays: relays.clone(),
            snapshots: snapshots.clone(),
            address,
            web_port,
            keyring: keyring.clone(),
        };
        let workers =
            WorkerApi { engine: engine.clone(), relays: relays.clone(), snapshots: snapshots.clone(), timeout };
        let authoriser = Authoriser::new(engine.clone(), keyring.clone());
        let grpc_address = grpc.address;
        let acceptor =
            |port: Port, protocol| Acceptor::new(port.listener, keyring.as_ref(), protocol, grpc_address.port());
        let serve_rest = async {
            let Some(port) = rest else { return std::future::pending().await };
            tracing::info!("taking Spark's REST submissions on {}", port.address);
            let routes = crate::api::spark_rest::routes(engine, authoriser.clone())
                .into_make_service_with_connect_info::<Peer>();
            axum::serve(acceptor(port, Protocol::Rest), routes).await
        };
        let serve_web = async {
            let Some(port) = web else { return std::future::pending().await };
            let server = WebServer::new(
                controls.engine.clone(),
                authoriser.clone(),
                relays,
                meters,
                controls.web.subscribe(),
                grpc_address,
            );
            server.serve(acceptor(port, Protocol::Web)).await
        };
        let lead = async {
            match election_mode {
                ElectionMode::Alone(engine) => {
                    run_loop::lead(&leadership, *engine, stop.map(|()| Leadership::Closed)).await?;
                    Ok(())
                }
                ElectionMode::Elected(candidate) => {
                    candidate.run(&leadership, stop).await.map_err(|error| match error {
                        StoreError::Damaged(..) => MasterError::UnreadableInEtcd(error),
                        error => error.into(),
                    })
                }
            }
        };
        tokio::select! {
            biased;
            ended = lead => ended,
            served = serve(acceptor(grpc, Protocol::Grpc), authoriser.clone(), clients, workers) => served.map_err(|error| MasterError::Serve(error.to_string())),
            () = controls.clone().forward_settings() => Ok(()),
            () = fencing::run(controls.engine.clone(), controls.engine_settings.subscribe()) => Ok(()),
            () = event_script::run(controls.engine_settings.subscribe()) => Ok(()),
            never = archiving::run(controls.engine.clone()) => match never {},
            never = replication::run(controls.engine.clone(), archives, &snapshots, keyring.clone()) => match never {},
            never = snapshots.keep_expiring(controls.engine.clone()) => match never {},
            served = serve_web => served.map_err(|error| MasterError::Serve(error.to_string())),
            served = serve_rest => served.map_err(|error| MasterError::Serve(error.to_string())),
        }
    }
}

/// Only the leader is healthy, so that a load balancer finds it.
async fn report_health(mut engine: Handle, reporter: tonic_health::server::HealthReporter) {
    let mut reported = None;
    loop {
        let status = if engine.check().is_ok() { ServingStatus::Serving } else { ServingStatus::NotServing };
        if reported.replace(status) != Some(status) {
            for name in ["", ClusterServiceServer::<ClusterApi>::NAME, WorkerServiceServer::<WorkerApi>::NAME] {
                reporter.set_service_status(name, status).await;
            }
        }
        if !engine.changed().await {
            return;
        }
    }
}

async fn serve(
    acceptor: Acceptor,
    authoriser: Authoriser,
    clients: ClusterApi,
    workers: WorkerApi,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let (reporter, health) = tonic_health::server::health_reporter();
    let reporting = report_health(clients.engine.clone(), reporter);
    let reflection = || {
        (Reflection::configure().register_encoded_file_descriptor_set(DESCRIPTOR))
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let for_standbys = ArchiveApi { engine: clients.engine.clone(), snapshots: clients.snapshots.clone() };
    let serving = Server::builder()
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .layer(authoriser)
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(ArchiveServiceServer::new(for_standbys).max_decoding_message_size(MAX_EXCHANGE_BYTES))
        .add_service(ClusterServiceServer::new(clients).max_decoding_message_size(allot_proto::MAX_SUBMISSION_BYTES))
        .add_service(WorkerServiceServer::new(workers).max_decoding_message_size(MAX_WORKER_MESSAGE_BYTES))
        .serve_with_incoming(acceptor.0.map(Ok::<_, io::Error>));
    let both = async {
        tokio::select! {
            biased;
            () = reporting => Ok(()),
            served = serving => Ok(served?),
        }
    };
    // On the main thread, each step of a handshake would wait for one thread to wake another. It ends with its set.
    let mut task = JoinSet::new();
    task.spawn(both);
    task.join_next().await.expect("it has a task")?
}
