//! Accepts connections and makes their TLS handshakes, without letting a slow or silent peer hold up anyone.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use allot_client::crypto::provider;
use allot_config::Token;
use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use rustix::io::Errno;
use rustls::ServerConfig;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tonic::transport::server::{Connected, TcpIncoming};

use crate::auth::caller::Caller;
use crate::auth::keyring::Keyring;
use crate::rejection::Rejection;

use crate::transport::authoriser::Counted;
use crate::transport::handshakes::Handshakes;
use crate::transport::spark_rpc;

const KEEPALIVE: Duration = Duration::from_secs(60);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);
/// For each of the client's two steps.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long its hello may wait for ours, which is as long as our clients do.
const TURN_TIMEOUT: Duration = Duration::from_secs(30);
/// A connection on which no token has been accepted this long after the handshake is closed.
const UNAUTHENTICATED_TIMEOUT: Duration = Duration::from_secs(30);
/// One whose token has ended gets this long to hear why.
const CLOSE_DELAY: Duration = Duration::from_secs(2);
/// The first byte of every TLS connection.
const HANDSHAKE_RECORD: u8 = 0x16;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocol {
    Grpc,
    /// Plain text is taken from anywhere, and the routes say what may be asked in it.
    Rest,
    /// The same.
    Web,
}

struct Certificates(Keyring);

impl std::fmt::Debug for Certificates {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Certificates")
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let site = self.0.site_key().filter(|_| hello.server_name() != Some(Token::SERVER_NAME));
        site.or_else(|| self.0.certified_key())
    }
}

fn tls_handshakes(keyring: &Keyring, protocol: Protocol) -> Handshakes {
    let builder = ServerConfig::builder_with_provider(provider().into());
    let builder = builder.with_safe_default_protocol_versions().expect("the provider has the default versions");
    let mut config = builder.with_no_client_auth().with_cert_resolver(Arc::new(Certificates(keyring.clone())));
    config.alpn_protocols = vec![if protocol == Protocol::Grpc { "h2" } else { "http/1.1" }.into()];
    // No client of ours resumes a session.
    config.send_tls13_tickets = 0;
    Handshakes::new(config)
}

/// What is known of the other end of one connection.
#[derive(Debug, Clone)]
pub(crate) struct Peer {
    /// Set once it has shown a token.
    known: Arc<OnceLock<(Caller, Option<Counted>)>>,
    pub(crate) has_tls: bool,
    pub(crate) is_local: bool,
}

impl Peer {
    /// `count` is called only for the connection's first call.
    pub(super) fn know(
        &self,
        caller: &Caller,
        count: impl FnOnce() -> Result<Option<Counted>, Rejection>,
    ) -> Result<(), Rejection> {
        if self.known.get().is_none() {
            let _ = self.known.set((caller.clone(), count()?));
        }
        Ok(())
    }
}

pub(crate) struct Connection {
    stream: Either<TcpStream, Box<TlsStream<TcpStream>>>,
    pub(crate) peer: Peer,
    is_known: bool,
    /// Completes when it is to be closed.
    deadline: Option<Fuse<BoxFuture<'static, ()>>>,
}

impl Connection {
    /// Also when it only fails to read what it is sent.
    fn check_deadline(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        if let Some((caller, _)) = self.peer.known.get().filter(|_| !self.is_known) {
            let closing = caller.clone().token_end().then(|_| tokio::time::sleep(CLOSE_DELAY));
            (self.is_known, self.deadline) = (true, Some(closing.boxed().fuse()));
        }
        match self.deadline.as_mut().is_some_and(|it| it.is_terminated() || it.poll_unpin(context).is_ready()) {
            true => Err(io::ErrorKind::TimedOut.into()),
            false => Ok(()),
        }
    }
}

impl Connected for Connection {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.check_deadline(context)?;
        Pin::new(&mut self.stream).poll_read(context, into)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.check_deadline(context)?;
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

async fn handshake(
    tcp: TcpStream,
    tls: Option<Handshakes>,
    protocol: Protocol,
    grpc_port: u16,
) -> io::Result<Connection> {
    let (needs_token, mut first) = (tls.is_some(), [0]);
    let is_local = tcp.peer_addr()?.ip().to_canonical().is_loopback();
    timeout(HANDSHAKE_TIMEOUT, tcp.peek(&mut first)).await??;
    if first == [spark_rpc::FIRST_BYTE] {
        let grpc_port = (protocol != Protocol::Grpc).then_some(grpc_port);
        timeout(HANDSHAKE_TIMEOUT, spark_rpc::answer(tcp, grpc_port)).await??;
        return Err(io::ErrorKind::Unsupported.into());
    }
    let is_plain = protocol != Protocol::Grpc && first != [HANDSHAKE_RECORD];
    let stream = match tls.filter(|_| !is_plain) {
        Some(tls) => {
            let hello = Box::pin(timeout(HANDSHAKE_TIMEOUT, LazyConfigAcceptor::new(Default::default(), tcp)));
            let turn = tls.answer(hello.await??);
            let rest = timeout(TURN_TIMEOUT, turn).await?.map_err(io::Error::other)?;
            Either::Right(timeout(HANDSHAKE_TIMEOUT, rest).await??.into())
        }
        None => Either::Left(tcp),
    };
    let deadline = needs_token.then(|| tokio::time::sleep(UNAUTHENTICATED_TIMEOUT).boxed().fuse());
    let peer = Peer { known: Arc::default(), has_tls: needs_token && !is_plain, is_local };
    Ok(Connection { stream, peer, is_known: false, deadline })
}

/// The connections that have got through their handshakes.
pub(crate) struct Acceptor(pub(crate) BoxStream<'static, Connection>);

impl Acceptor {
    pub(crate) fn new(listener: TcpListener, keyring: Option<&Keyring>, protocol: Protocol, grpc_port: u16) -> Self {
        let tls = keyring.map(|keyring| tls_handshakes(keyring, protocol));
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true)).with_keepalive(Some(KEEPALIVE));
        // Out of descriptors, accept fails at once and for as long as a connection waits.
        let accepted = incoming.filter_map(|accepted| async {
            if let Err(error) = &accepted {
                let is_full = Errno::from_io_error(error) == Some(Errno::MFILE);
                let way_out = if is_full { "; raise the master's `ulimit -Hn` or LimitNOFILE=" } else { "" };
                tracing::warn!("cannot accept a connection: {error}{way_out}");
                tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            }
            accepted.ok()
        });
        // All in one task, which takes turns with the connections that are open however many come at once. The bound is
        // the limit on open files, since each handshake holds a socket and has timeouts. A lower one would let that
        // many silent peers keep everyone else out.
        let handshake = move |tcp| Box::pin(handshake(tcp, tls.clone(), protocol, grpc_port));
        Self(accepted.map(handshake).buffer_unordered(usize::MAX).filter_map(|it| async { it.ok() }).boxed())
    }
}

impl axum::serve::Listener for Acceptor {
    type Io = Connection;
    type Addr = ();

    async fn accept(&mut self) -> (Connection, ()) {
        (self.0.next().await.expect("a listener does not end"), ())
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}

impl axum::extract::connect_info::Connected<axum::serve::IncomingStream<'_, Acceptor>> for Peer {
    fn connect_info(stream: axum::serve::IncomingStream<'_, Acceptor>) -> Self {
        stream.io().peer.clone()
    }
}
