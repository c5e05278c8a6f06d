//! Starts a master, and ties the lives of its engine and its gRPC server together.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use allot_config::{MasterSettings, Recovery, Token};
use allot_proto::v1::DESCRIPTOR;
use allot_proto::v1::cluster_service_server::ClusterServiceServer;
use allot_proto::v1::worker_service_server::WorkerServiceServer;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::watch;
use tonic::server::NamedService;
use tonic::transport::Server;
use tonic_health::ServingStatus;
use tonic_reflection::server::Builder as Reflection;

use crate::access::gate::Gate;
use crate::access::keyring::Keyring;
use crate::access::transport::{Arrivals, Peer, Protocol};
use crate::clock::Clock;
use crate::cluster_service::Clients;
use crate::controls::Controls;
use crate::engine::{Engine, Rules};
use crate::etcd::election::{self, Candidate};
use crate::etcd::{Etcd, EtcdError};
use crate::inbox::{self, Handle, Post};
use crate::ports::{Port, Ports, public_address};
use crate::rejection::Standby;
use crate::relay::Relays;
use crate::store::StoreError;
use crate::store::sqlite::Sqlite;
use crate::web::Site;
use crate::worker_service::Workers;

/// A registration lists every device and executor of its worker.
const MAX_WORKER_MESSAGE_BYTES: usize = 32 << 20;
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
/// Far above a stream's, so that readers who have stopped reading do not hold up others on the same connection.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;

/// Why a master could not start or had to stop.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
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
enum Mandate {
    Alone(Box<Engine>),
    Elected(Box<Candidate>),
}

/// A master that has its port, and is ready to run.
pub struct Master {
    ports: Ports,
    mandate: Mandate,
    post: watch::Sender<Post>,
    controls: Controls,
}

impl Master {
    /// Takes the ports. A master without etcd also loads its store.
    pub async fn bind(settings: MasterSettings) -> Result<Self, MasterError> {
        let keyring = settings.access.clone().map(|access| Keyring::new(access, settings.recovery == Recovery::None));
        let keyring = keyring.transpose().map_err(MasterError::Certificate)?;
        let rules = Rules { keyring: keyring.clone(), ..Rules::from(&settings) };
        let ports = Ports::take(&settings).await?;
        let MasterSettings { host, recovery, web, .. } = settings;
        let (post, posts) = watch::channel(Post::Standby(Standby::Leaderless("this one is starting".into())));
        let controls =
            Controls { engine: Handle(posts), rules: watch::Sender::new(rules.clone()), web: watch::Sender::new(web) };
        let start = |store| Engine::start(rules.meters.timed(store), rules.clone(), Clock::new().read()).map(Box::new);
        let mandate = match recovery {
            Recovery::Directory(folder) => {
                Mandate::Alone(Sqlite::open(&folder).and_then(start).map_err(|error| match error {
                    StoreError::Database(_) | StoreError::Damaged(..) => MasterError::Unreadable(folder, error),
                    error => error.into(),
                })?)
            }
            Recovery::Etcd(etcd) => {
                let etcd = Etcd::new(&etcd).map_err(|error| MasterError::Etcd(error.to_string()))?;
                // etcd may simply start later, but these will not mend by themselves.
                if let Err(error @ (EtcdError::Denied(..) | EtcdError::Tls(_))) = election::leader(&etcd).await {
                    return Err(MasterError::Etcd(error.to_string()));
                }
                let address = public_address(&host, ports.grpc.address);
                Mandate::Elected(Box::new(Candidate { etcd, address, rules: controls.rules.subscribe() }))
            }
            _ => Mandate::Alone(Sqlite::in_memory().and_then(start)?),
        };
        if let (Mandate::Alone(engine), Some(keyring)) = (&mandate, &keyring) {
            let folder = keyring.settings().folder.clone().unwrap_or_default();
            keyring.write_files(&engine.state.tokens).map_err(|error| StoreError::Folder(folder, error))?;
        }
        Ok(Self { ports, mandate, post, controls })
    }

    /// What it has written to `admin.token` and `worker.token`. A master on etcd has none until it runs.
    pub fn own_tokens(&self) -> Option<[Token; 2]> {
        self.controls.rules.borrow().keyring.as_ref()?.own_tokens()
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
        let Self { ports: Ports { grpc, rest, web }, mandate, post, controls } = self;
        let Rules { keyring, meters, worker_timeout: timeout, .. } = controls.rules.borrow().clone();
        let (engine, relays) = (controls.engine.clone(), Relays::default());
        let address =
            if let Mandate::Elected(candidate) = &mandate { candidate.address.clone() } else { String::new() };
        let web_port = web.as_ref().map(|port| port.address.port());
        let clients =
            Clients { engine: engine.clone(), relays: relays.clone(), address, web_port, keyring: keyring.clone() };
        let workers = Workers { engine: engine.clone(), relays: relays.clone(), timeout };
        let gate = Gate::new(engine.clone(), keyring.clone());
        let arrivals = |port: Port, protocol| Arrivals::new(port.listener, keyring.as_ref(), protocol);
        let serve_rest = async {
            let Some(port) = rest else { return std::future::pending().await };
            tracing::info!("taking Spark's REST submissions on {}", port.address);
            let routes = crate::rest::routes(engine, gate.clone()).into_make_service_with_connect_info::<Peer>();
            axum::serve(arrivals(port, Protocol::Rest), routes).await
        };
        let grpc_address = grpc.address;
        let serve_web = async {
            let Some(port) = web else { return std::future::pending().await };
            let site = Site::new(&controls, (gate.clone(), relays, meters), grpc_address);
            site.serve(arrivals(port, Protocol::Web)).await
        };
        let govern = async {
            match mandate {
                Mandate::Alone(engine) => Ok(inbox::lead(&post, *engine, stop.map(|()| Post::Closed)).await?),
                Mandate::Elected(candidate) => candidate.run(&post, stop).await.map_err(|error| match error {
                    StoreError::Damaged(..) => MasterError::UnreadableInEtcd(error),
                    error => error.into(),
                }),
            }
        };
        tokio::select! {
            biased;
            ended = govern => ended,
            served = serve(arrivals(grpc, Protocol::Grpc), gate.clone(), clients, workers) => served.map_err(|error| MasterError::Serve(error.to_string())),
            () = controls.clone().keep_the_engine_informed() => Ok(()),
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
            for name in ["", ClusterServiceServer::<Clients>::NAME, WorkerServiceServer::<Workers>::NAME] {
                reporter.set_service_status(name, status).await;
            }
        }
        if engine.0.changed().await.is_err() {
            return;
        }
    }
}

async fn serve(
    arrivals: Arrivals,
    gate: Gate,
    clients: Clients,
    workers: Workers,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let (reporter, health) = tonic_health::server::health_reporter();
    let reporting = report_health(clients.engine.clone(), reporter);
    let reflection = || {
        (Reflection::configure().register_encoded_file_descriptor_set(DESCRIPTOR))
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let serving = Server::builder()
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .layer(gate)
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(ClusterServiceServer::new(clients).max_decoding_message_size(allot_proto::MAX_SUBMISSION_BYTES))
        .add_service(WorkerServiceServer::new(workers).max_decoding_message_size(MAX_WORKER_MESSAGE_BYTES))
        .serve_with_incoming(arrivals.0.map(Ok::<_, io::Error>));
    tokio::select! {
        biased;
        () = reporting => Ok(()),
        served = serving => Ok(served?),
    }
}
