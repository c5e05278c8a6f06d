//! Tells the real master by a token's pin, and shows it that token and no other.

use std::sync::{Arc, OnceLock};

use allot_config::{Credentials, MasterAddress, Token};
use allot_proto::v1::GetLeaderResponse;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};

use super::connection::Miss;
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
            Miss::Standby(GetLeaderResponse { reason, ..Default::default() })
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
    endpoint: Endpoint,
    master: &MasterAddress,
    credentials: &Credentials,
) -> Result<(Channel, Bearer), Miss> {
    let tokens = credentials.tokens(master).map_err(Miss::Denied)?;
    let denial = match connect_with(endpoint.clone(), master, credentials, tokens.clone()).await {
        Err(denial @ Miss::Denied(_)) => denial,
        other => return other,
    };
    // A master takes its port before it writes its tokens, so the files may have changed during the handshake.
    match credentials.tokens(master) {
        Ok(fresh) if fresh != tokens => connect_with(endpoint, master, credentials, fresh).await,
        _ => Err(denial),
    }
}

async fn connect_with(
    endpoint: Endpoint,
    master: &MasterAddress,
    credentials: &Credentials,
    tokens: Vec<Token>,
) -> Result<(Channel, Bearer), Miss> {
    let stranger = || Miss::Denied(credentials.way_out(master));
    if let Some(authority) = credentials.authority() {
        let bearer = tokens.first().ok_or_else(stranger)?.into();
        let endpoint = endpoint.tls_config(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority)));
        let endpoint = endpoint.map_err(|it| Miss::Denied(format!("spark.allot.tls.caFile: {}", root_cause(&it))))?;
        return Ok((endpoint.connect().await.map_err(|error| missed(master, &error))?, bearer));
    }
    let algorithms = crypto::for_cluster_key().signature_verification_algorithms;
    let pins = Arc::new(Pins { tokens, chosen: OnceLock::new(), algorithms });
    let endpoint =
        endpoint.tls_config_with_verifier(ClientTlsConfig::new().domain_name(Token::SERVER_NAME), pins.clone());
    match (endpoint.map_err(|error| missed(master, &error))?.connect().await, pins.chosen.get()) {
        (Ok(channel), Some(Some(token))) => Ok((channel, token.into())),
        (Err(error), None | Some(Some(_))) => Err(missed(master, &error)),
        _ => Err(stranger()),
    }
}
