//! A simulated worker's call to the master, on HTTP/2 directly.
//!
//! The master is sent what a real worker sends. But one thread stands in for thousands of machines, so it leaves out
//! what only costs the worker: gRPC's layers and tasks, and the check of the master's signature.

use std::sync::Arc;

use allot_client::{ClientError, crypto};
use allot_config::{MasterAddress, Masters, Token};
use allot_proto::v1::{LinkRequest, LinkResponse, link_request, link_response};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use h2::client::{Connection, ResponseFuture};
use h2::{RecvStream, SendStream};
use prost::Message;
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

/// Before each gRPC message: a flag for compression, and the length.
const PREFIX_BYTES: usize = 5;
const WINDOW_BYTES: u32 = 1 << 20;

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

fn broken(error: impl ToString) -> ClientError {
    ClientError::Interrupted(error.to_string())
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
        let mut request = http::Request::post(format!("http://{master}/allot.v1.WorkerService/Link"))
            .header("te", "trailers")
            .header("content-type", "application/grpc");
        let stream = match &self.tls {
            Some((connector, token)) => {
                request = request.header("authorization", format!("Bearer {}", token.reveal()));
                Either::Right(handshake(connector, tcp).await.map_err(broken)?)
            }
            None => Either::Left(tcp),
        };
        let mut http2 = h2::client::Builder::new();
        http2.initial_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
        let (mut calls, connection) = http2.handshake(stream).await.map_err(broken)?;
        let (response, up) = calls.send_request(request.body(()).map_err(broken)?, false).map_err(broken)?;
        Ok((Uplink(up), Downlink { connection, answer: Answer { response, body: None, unread: BytesMut::new() } }))
    }
}

pub(super) struct Uplink(SendStream<Bytes>);

impl Uplink {
    /// A failure shows on the downlink.
    pub(super) fn send(&mut self, message: link_request::Message) {
        let request = LinkRequest { message: Some(message) };
        let length = request.encoded_len();
        let mut framed = Vec::with_capacity(PREFIX_BYTES + length);
        framed.put_u8(0);
        framed.put_u32(length as u32);
        request.encode(&mut framed).expect("a vector grows");
        let _ = self.0.send_data(framed.into(), false);
    }
}

struct Answer {
    response: ResponseFuture,
    body: Option<RecvStream>,
    unread: BytesMut,
}

impl Answer {
    fn take_message(&mut self) -> Option<Bytes> {
        let length = self.unread.get(1..PREFIX_BYTES)?.get_u32() as usize;
        let is_whole = self.unread.len() >= PREFIX_BYTES + length;
        is_whole.then(|| self.unread.split_to(PREFIX_BYTES + length).freeze().slice(PREFIX_BYTES..))
    }

    async fn next(&mut self) -> Result<LinkResponse, ClientError> {
        loop {
            if let Some(message) = self.take_message() {
                return LinkResponse::decode(message).map_err(broken);
            }
            if let Some(body) = &mut self.body {
                let data = body.data().await.ok_or_else(|| broken("the link has closed"))?.map_err(broken)?;
                body.flow_control().release_capacity(data.len()).map_err(broken)?;
                self.unread.extend_from_slice(&data);
            } else {
                let response = (&mut self.response).await.map_err(broken)?;
                if let Some(refusal) = tonic::Status::from_header_map(response.headers()) {
                    return Err(refusal.into());
                }
                self.body = Some(response.into_body());
            }
        }
    }
}

pub(super) struct Downlink {
    connection: Connection<Either<TcpStream, TlsStream<TcpStream>>>,
    answer: Answer,
}

impl Downlink {
    /// The master's next message. The uplink's messages go out only while this is awaited. Safe to cancel.
    pub(super) async fn next(&mut self) -> Result<Option<link_response::Message>, ClientError> {
        tokio::select! {
            biased;
            response = self.answer.next() => Ok(response?.message),
            _ = &mut self.connection => Err(broken("the connection has closed")),
        }
    }
}
