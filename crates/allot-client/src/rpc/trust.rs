//! Tells the real master by a token's pin, and shows it that token and no other.

use std::sync::{Arc, OnceLock};

use allot_config::{Credentials, MasterAddress, Token};
use allot_proto::v1::GetLeaderResponse;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};
use tower::{BoxError, ServiceExt};

use super::connection::{CONNECT_TIMEOUT, Keepalive, Miss, endpoint};
use super::error::root_cause;
use crate::crypto;

/// Adds the token to each call.
#[derive(Debug, Clone, Default)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl From<&Token> for Bearer {
    fn from(token: &Token) -> Self {
        let mut value = AsciiMetadataValue::try_from(format!("Bearer {}", token.reveal())).expect("a token is ASCII");
        value.set_sensitive(true);
        Self(Some(value))
    }
}

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        for value in self.0.iter() {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}

#[derive(Debug)]
struct Pins {
    tokens: Vec<Token>,
    /// Settled by the first handshake, and so binding when the channel connects again by itself.
    chosen: OnceLock<Option<Token>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pins {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let chosen = self.chosen.get_or_init(|| self.tokens.iter().find(|token| token.pins(certificate)).cloned());
        match chosen.as_ref().is_some_and(|token| token.pins(certificate)) {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(CertificateError::UnknownIssuer.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn missed(master: &MasterAddress, error: &tonic::transport::Error) -> Miss {
    match root_cause(error) {
        cause if cause.contains("corrupt message") => Miss::Denied(format!(
            "{master} does not speak TLS; if it is a master with spark.allot.auth=off, set that here too"
        )),
        cause if cause.contains("AccessDenied") => {
            let reason = format!("the master at {master} has yet to learn the cluster's identity from etcd");
            Miss::Standby(GetLeaderResponse { reason, ..Default::default() }, None)
        }
        cause if cause.contains("certificate") => {
            Miss::Denied(format!("{master}: {cause}; check spark.allot.tls.caFile and the master's name"))
        }
        cause if cause.contains("NoApplicationProtocol") => {
            Miss::Away("that port serves web pages, and a master's own is usually 7077".into())
        }
        cause => Miss::Away(cause),
    }
}

pub(crate) async fn connect(
    master: &MasterAddress,
    credentials: &Credentials,
    keepalive: Keepalive,
) -> Result<(Channel, Bearer), Miss> {
    let tokens = credentials.tokens(master).map_err(Miss::Denied)?;
    let denial = match connect_with(master, credentials, keepalive, tokens.clone()).await {
        Err(denial @ Miss::Denied(_)) => denial,
        other => return other,
    };
    // A master takes its port before it writes its tokens, so the files may have changed during the handshake.
    match credentials.tokens(master) {
        Ok(fresh) if fresh != tokens => connect_with(master, credentials, keepalive, fresh).await,
        _ => Err(denial),
    }
}

/// Makes its own TLS connections, because tonic's always compute a second key share that a current master does not use.
/// So the endpoint must have the scheme `http`.
async fn connect_pinned(endpoint: Endpoint, pins: Arc<Pins>) -> Result<Channel, tonic::transport::Error> {
    let builder = ClientConfig::builder_with_provider(crypto::provider().into()).with_safe_default_protocol_versions();
    let builder = builder.expect("the provider has the default versions").dangerous();
    let mut config = builder.with_custom_certificate_verifier(pins).with_no_client_auth();
    config.alpn_protocols = vec!["h2".into()];
    config.kx_selector = &crypto::PreferredKeyShare;
    config.resumption = Resumption::disabled();
    let mut tcp = HttpConnector::new();
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let tls = TlsConnector::from(Arc::new(config));
    let connector = tcp.map_err(BoxError::from).and_then(|tcp: TokioIo<TcpStream>| async move {
        let name = ServerName::try_from(Token::SERVER_NAME)?;
        Ok::<_, BoxError>(TokioIo::new(tls.connect(name, tcp.into_inner()).await?))
    });
    endpoint.connect_with_connector(connector).await
}

async fn connect_with(
    master: &MasterAddress,
    credentials: &Credentials,
    keepalive: Keepalive,
    tokens: Vec<Token>,
) -> Result<(Channel, Bearer), Miss> {
    let stranger = || Miss::Denied(credentials.way_out(master));
    if let Some(authority) = credentials.authority() {
        let bearer = tokens.first().ok_or_else(stranger)?.into();
        crypto::install_default();
        let endpoint = endpoint("https", master, keepalive)?.connect_timeout(CONNECT_TIMEOUT);
        let endpoint = endpoint.tls_config(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority)));
        let endpoint = endpoint.map_err(|it| Miss::Denied(format!("spark.allot.tls.caFile: {}", root_cause(&it))))?;
        return Ok((endpoint.connect().await.map_err(|error| missed(master, &error))?, bearer));
    }
    let algorithms = crypto::for_cluster_key().signature_verification_algorithms;
    let pins = Arc::new(Pins { tokens, chosen: OnceLock::new(), algorithms });
    match (connect_pinned(endpoint("http", master, keepalive)?, pins.clone()).await, pins.chosen.get()) {
        (Ok(channel), Some(Some(token))) => Ok((channel, token.into())),
        (Err(error), None | Some(Some(_))) => Err(missed(master, &error)),
        _ => Err(stranger()),
    }
}
