//! This machine's place on the network, as its routes tell it. No packet leaves it here, other than to resolve a name.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use allot_config::MasterAddress;
use allot_proto::v1::WorkerAddresses;
use nix::sys::socket::SockaddrStorage;
use tokio::net::TcpStream;

/// Any will do for choosing a route.
const SOME_PORT: u16 = 9;

/// The address from which this machine reaches that one, unless it is loopback.
pub(crate) fn source_towards(peer: IpAddr) -> Option<IpAddr> {
    let any: IpAddr = if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((peer, SOME_PORT)).ok()?;
    socket.local_addr().ok().map(|own| own.ip()).filter(|own| !own.is_loopback())
}

/// The name of the interface that has this address.
pub(crate) fn interface_with(address: IpAddr) -> Option<String> {
    let is_it = |found: SockaddrStorage| match address {
        IpAddr::V4(address) => found.as_sockaddr_in().is_some_and(|it| it.ip() == address),
        IpAddr::V6(address) => found.as_sockaddr_in6().is_some_and(|it| it.ip() == address),
    };
    nix::ifaddrs::getifaddrs().ok()?.find(|it| it.address.is_some_and(is_it)).map(|it| it.interface_name)
}

/// What a worker with this configured host tells this master about itself.
pub(crate) async fn addresses(configured: Option<&str>, master: &MasterAddress) -> WorkerAddresses {
    let candidates: Vec<_> =
        tokio::net::lookup_host(master.to_string()).await.into_iter().flatten().map(|it| it.ip()).collect();
    let route = candidates.iter().find_map(|master| Some((source_towards(*master)?.to_string(), master)));
    let route = route.or_else(|| Some((String::new(), candidates.iter().find(|master| master.is_loopback())?)));
    let (source, master) = route.map(|(source, master)| (source, master.to_string())).unwrap_or_default();
    WorkerAddresses { configured: configured.unwrap_or_default().into(), source, master }
}

/// Connects to a server on this machine, which may listen on IPv4 or on IPv6.
pub(crate) async fn connect_to_loopback(port: u16) -> std::io::Result<TcpStream> {
    let socket = match TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
        Ok(socket) => socket,
        Err(error) => TcpStream::connect((Ipv6Addr::LOCALHOST, port)).await.map_err(|_| error)?,
    };
    socket.set_nodelay(true).map(|()| socket)
}
