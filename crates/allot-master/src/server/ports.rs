//! The ports that a master listens on.

use std::io;
use std::net::SocketAddr;
use std::ops::RangeInclusive;

use allot_config::MasterSettings;
use tokio::net::{TcpListener, TcpSocket};

use crate::MasterError;

/// The kernel cuts this down to `net.core.somaxconn`.
const BACKLOG: u32 = 65_535;
/// Much else likes 8080, and a port that nobody has asked for must not keep a master from starting.
const USUAL_WEB_PORTS: RangeInclusive<u16> = 8080..=8096;

pub(crate) struct Port {
    pub(crate) address: SocketAddr,
    pub(crate) listener: TcpListener,
}

pub(crate) struct Ports {
    pub(crate) grpc: Port,
    pub(crate) rest: Option<Port>,
    pub(crate) web: Option<Port>,
}

async fn listen(host: &str, port: u16) -> io::Result<Port> {
    // IPv4 first: clients look for a local master at 127.0.0.1.
    let address = tokio::net::lookup_host((host, port)).await?.min_by_key(SocketAddr::is_ipv6);
    let address = address.ok_or(io::ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv6() { TcpSocket::new_v6() } else { TcpSocket::new_v4() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(Port { address: socket.local_addr()?, listener: socket.listen(BACKLOG)? })
}

/// Where others are to find a master that was told to listen on this host.
pub(crate) fn public_address(host: &str, bound: SocketAddr) -> String {
    match host.parse::<std::net::IpAddr>() {
        Ok(any) if any.is_unspecified() => {
            format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), bound.port())
        }
        Ok(_) => bound.to_string(),
        Err(_) => format!("{host}:{}", bound.port()),
    }
}

async fn listen_on_a_usual_port(host: &str) -> Option<Port> {
    for port in USUAL_WEB_PORTS.chain([0]) {
        if let Ok(taken) = listen(host, port).await {
            if port != *USUAL_WEB_PORTS.start() {
                let port = taken.address.port();
                tracing::warn!(
                    "port 8080 is in use, so the web UI and /metrics take {port}; spark.master.ui.port or \
                     --webui-port chooses another"
                );
            }
            return Some(taken);
        }
    }
    None
}

impl Ports {
    pub(crate) async fn take(settings: &MasterSettings) -> Result<Self, MasterError> {
        let host = &settings.host;
        let take = async |port, error: fn(String, io::Error) -> MasterError| {
            listen(host, port).await.map_err(|cause| error(format!("{host}:{port}"), cause))
        };
        let mut ports = Self { grpc: take(settings.port, MasterError::Listen).await?, rest: None, web: None };
        if let Some(web) = &settings.web {
            let usual = if web.port.is_none() { listen_on_a_usual_port(host).await } else { None };
            ports.web = Some(match usual {
                Some(port) => port,
                None => take(web.port.unwrap_or(*USUAL_WEB_PORTS.start()), MasterError::ListenForWeb).await?,
            });
        }
        if let Some(rest) = settings.rest {
            match take(rest.port, MasterError::ListenForRest).await {
                Ok(port) => ports.rest = Some(port),
                Err(error) if rest.is_required => return Err(error),
                Err(error) => tracing::warn!("Spark's REST submissions are off: {error}"),
            }
        }
        Ok(ports)
    }
}
