//! Starts a master, and ties the lives of its engine and its gRPC server together.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use allot_config::{MasterSettings, Recovery};
use allot_proto::v1::DESCRIPTOR;
use allot_proto::v1::cluster_service_server::ClusterServiceServer;
use allot_proto::v1::worker_service_server::WorkerServiceServer;
use futures_util::StreamExt;
use tokio::net::{TcpListener, TcpSocket};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic_reflection::server::Builder as Reflection;

use crate::cluster_service::Clients;
use crate::engine::{Engine, Handle};
use crate::relay::Relays;
use crate::store::{Sqlite, StoreError};
use crate::worker_service::Workers;

/// The kernel cuts this down to `net.core.somaxconn`.
const BACKLOG: u32 = 65_535;
/// A registration lists every device and executor of its worker.
const MAX_WORKER_MESSAGE_BYTES: usize = 32 << 20;
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
/// Far above a stream's, so that readers who have stopped reading do not hold up others on the same connection.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
const KEEPALIVE: Duration = Duration::from_secs(60);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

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
    /// The store cannot be used.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The store in this folder cannot be read or written.
    #[error(
        "cannot open the store in {}: {}; it is left as it is. Free some space or restore it, \
         or move it away to begin an empty cluster", .0.display(), .1
    )]
    Unreadable(PathBuf, StoreError),
    /// The server failed.
    #[error("the server failed: {0}")]
    Serve(String),
}

/// A master that has its port and its state, and is ready to run.
pub struct Master {
    listener: TcpListener,
    address: SocketAddr,
    rest: Option<(SocketAddr, TcpListener)>,
    engine: Engine,
    handle: Handle,
    worker_timeout: Duration,
}

async fn listen(host: &str, port: u16) -> io::Result<(SocketAddr, TcpListener)> {
    // IPv4 first: clients look for a local master at 127.0.0.1.
    let address = tokio::net::lookup_host((host, port)).await?.min_by_key(SocketAddr::is_ipv6);
    let address = address.ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv6() { TcpSocket::new_v6() } else { TcpSocket::new_v4() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok((socket.local_addr()?, socket.listen(BACKLOG)?))
}

impl Master {
    /// Takes the port and loads the store.
    pub async fn bind(settings: MasterSettings) -> Result<Self, MasterError> {
        let MasterSettings { host, port, worker_timeout, driver_timeout, rest_port, recovery, policy, .. } = settings;
        let (address, listener) =
            listen(&host, port).await.map_err(|error| MasterError::Listen(format!("{host}:{port}"), error))?;
        let rest = match rest_port {
            Some(port) => Some(
                listen(&host, port)
                    .await
                    .map_err(|error| MasterError::ListenForRest(format!("{host}:{port}"), error))?,
            ),
            None => None,
        };
        let start = |store| Engine::start(Box::new(store), policy, worker_timeout, driver_timeout);
        let (engine, handle) = match recovery {
            Recovery::Directory(folder) => Sqlite::open(&folder).and_then(start).map_err(|error| match error {
                StoreError::Database(_) | StoreError::Damaged(..) => MasterError::Unreadable(folder, error),
                error => error.into(),
            })?,
            _ => Sqlite::in_memory().and_then(start)?,
        };
        Ok(Self { listener, address, rest, engine, handle, worker_timeout })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop` completes. Running work is not touched.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<(), MasterError> {
        let Self { listener, rest, engine, handle, worker_timeout: timeout, .. } = self;
        let (relays, header) = (Relays::default(), &engine.state.header);
        let clients = Clients { engine: handle.clone(), relays: relays.clone() };
        let workers = Workers {
            engine: handle.clone(),
            relays,
            cluster_id: header.cluster_id.clone(),
            epoch: header.epoch,
            timeout,
        };
        let serve_rest = async {
            let Some((address, listener)) = rest else { return std::future::pending().await };
            tracing::info!("taking Spark's REST submissions on {address}");
            axum::serve(listener, crate::rest::routes(handle.clone())).await
        };
        let mut engine = tokio::task::spawn_blocking(|| engine.run());
        let served = tokio::select! {
            served = serve(listener, clients, workers) => served.map_err(|error| MasterError::Serve(error.to_string())),
            served = serve_rest => served.map_err(|error| MasterError::Serve(error.to_string())),
            ended = &mut engine => return Ok(ended.expect("the engine does not panic")?),
            () = stop => Ok(()),
        };
        handle.stop().await;
        engine.await.expect("the engine does not panic")?;
        served
    }
}

async fn serve(
    listener: TcpListener,
    clients: Clients,
    workers: Workers,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<ClusterServiceServer<Clients>>().await;
    reporter.set_serving::<WorkerServiceServer<Workers>>().await;
    let reflection = || {
        (Reflection::configure().register_encoded_file_descriptor_set(DESCRIPTOR))
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    // Out of descriptors, accept fails at once and for as long as a connection waits.
    let connections =
        TcpIncoming::from(listener).with_nodelay(Some(true)).with_keepalive(Some(KEEPALIVE)).then(|accepted| async {
            if let Err(error) = &accepted {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            }
            accepted
        });
    Server::builder()
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(ClusterServiceServer::new(clients).max_decoding_message_size(allot_proto::MAX_SUBMISSION_BYTES))
        .add_service(WorkerServiceServer::new(workers).max_decoding_message_size(MAX_WORKER_MESSAGE_BYTES))
        .serve_with_incoming(connections)
        .await?;
    Ok(())
}
