//! A simulated worker's connection to the master.
//!
//! The master is sent what a real worker sends. But one thread stands in for thousands of machines, so it leaves out
//! what only costs the worker: gRPC's layers and tasks, and the check of the master's signature. It also has no
//! timeouts, which its own delays would trigger.

use std::sync::Arc;
use std::time::Duration;

use allot_client::{Backoff, ClientError, crypto};
use allot_config::{MasterAddress, Masters, Token};
use allot_proto::v1::{self, LinkRequest, LinkResponse, link_request, link_response};
use bytes::Bytes;
use h2::{Ping, PingPong, SendStream};
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::call::{Answer, Caller, broken, framed};

/// A worker that knows several masters pings the leader after this much silence. These ping even if there was none.
const PING_EVERY: Duration = Duration::from_secs(1);
const WINDOW_BYTES: u32 = 1 << 20;

type Connection = h2::client::Connection<Either<TcpStream, TlsStream<TcpStream>>>;

/// Accepts the certificate that the token pins, with any signature.
#[derive(Debug)]
struct PinOnly(Token);

impl ServerCertVerifier for PinOnly {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.0.pins(certificate).then(ServerCertVerified::assertion).ok_or(CertificateError::UnknownIssuer.into())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        crypto::ring().signature_verification_algorithms.supported_schemes()
    }
}

fn connector(provider: CryptoProvider, token: &Token) -> anyhow::Result<TlsConnector> {
    let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
    let verifier = Arc::new(PinOnly(token.clone()));
    let mut config = builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
    config.alpn_protocols = vec!["h2".into()];
    config.kx_selector = &crypto::PreferredKeyShare;
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config).into())
}

async fn connect(master: &MasterAddress) -> std::io::Result<TcpStream> {
    let tcp = TcpStream::connect(master.to_string()).await?;
    tcp.set_nodelay(true).map(|()| tcp)
}

async fn handshake(connector: &TlsConnector, tcp: TcpStream) -> std::io::Result<TlsStream<TcpStream>> {
    connector.connect(ServerName::try_from(Token::SERVER_NAME).expect("it is a host name"), tcp).await
}

/// What the workers of a fleet share to open their links.
pub(super) struct Dialer {
    pub(super) masters: Vec<MasterAddress>,
    /// None for plain text.
    tls: Option<(TlsConnector, Token)>,
}

impl Dialer {
    /// Asks the first master which key exchange it has, and offers that from then on, as its own release's workers do.
    pub(super) async fn new(Masters { addresses, credentials }: Masters) -> anyhow::Result<Self> {
        let Some(token) = credentials.and_then(|it| it.named()).transpose().map_err(anyhow::Error::msg)? else {
            return Ok(Self { masters: addresses, tls: None });
        };
        let mut provider = crypto::provider();
        let trial = handshake(&connector(provider.clone(), &token)?, connect(&addresses[0]).await?).await?;
        provider.kx_groups = trial.get_ref().1.negotiated_key_exchange_group().into_iter().collect();
        Ok(Self { masters: addresses, tls: Some((connector(provider, &token)?, token)) })
    }

    pub(super) async fn open(&self, master: &MasterAddress) -> Result<(Uplink, Downlink), ClientError> {
        let tcp = connect(master).await.map_err(broken)?;
        let stream = match &self.tls {
            Some((connector, _)) => Either::Right(handshake(connector, tcp).await.map_err(broken)?),
            None => Either::Left(tcp),
        };
        let mut http2 = h2::client::Builder::new();
        http2.initial_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
        let (calls, mut connection) = http2.handshake(stream).await.map_err(broken)?;
        let authorization = self.tls.as_ref().map(|(_, token)| format!("Bearer {}", token.reveal()));
        let mut caller = Caller { calls, master: master.to_string(), authorization };
        if self.masters.len() > 1 {
            driving(&mut connection, until_it_leads(&mut caller)).await?;
            tokio::task::spawn_local(keep_pinging(connection.ping_pong().expect("it is taken once")));
        }
        let (link, answer) = caller.start("WorkerService/Link")?;
        Ok((Uplink { caller, link }, Downlink { connection, answer }))
    }
}

async fn until_it_leads(caller: &mut Caller) -> Result<(), ClientError> {
    let mut backoff = Backoff::default();
    loop {
        let mut answer = caller.unary("ClusterService/GetLeader", &v1::GetLeaderRequest {})?;
        if answer.next::<v1::GetLeaderResponse>().await?.is_leader {
            return Ok(());
        }
        backoff.pause().await;
    }
}

/// Ends with the connection.
async fn keep_pinging(mut pings: PingPong) {
    while pings.ping(Ping::opaque()).await.is_ok() {
        tokio::time::sleep(PING_EVERY).await;
    }
}

/// Nothing is sent or received on a connection unless it is being awaited.
async fn driving<T>(
    connection: &mut Connection,
    answer: impl Future<Output = Result<T, ClientError>>,
) -> Result<T, ClientError> {
    tokio::select! {
        biased;
        answer = answer => answer,
        _ = connection => Err(broken("the connection has closed")),
    }
}

pub(super) struct Uplink {
    caller: Caller,
    link: SendStream<Bytes>,
}

impl Uplink {
    /// A failure shows on the downlink.
    pub(super) fn send(&mut self, message: link_request::Message) {
        let _ = self.link.send_data(framed(&LinkRequest { message: Some(message) }), false);
    }

    pub(super) fn keep_output(
        &mut self,
        request: &v1::KeepOutputRequest,
    ) -> impl Future<Output = Result<v1::KeepOutputResponse, ClientError>> + use<> {
        let answer = self.caller.unary("WorkerService/KeepOutput", request);
        async move { answer?.next().await }
    }
}

pub(super) struct Downlink {
    connection: Connection,
    answer: Answer,
}

impl Downlink {
    /// The master's next message. The uplink's messages go out only while this is awaited. Safe to cancel.
    pub(super) async fn next(&mut self) -> Result<Option<link_response::Message>, ClientError> {
        let response: LinkResponse = driving(&mut self.connection, self.answer.next()).await?;
        Ok(response.message)
    }
}
