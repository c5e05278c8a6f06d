//! Reads a member's size and quota from its `/metrics`.
//!
//! gRPC gives the quota only from etcd 3.6 on, and in several releases gives the size only to the role `root`.

use std::error::Error;
use std::sync::Arc;

use allot_config::EtcdSettings;
use http::{Request, Uri, header};
use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::maintenance::Size;

const MAX_BYTES: usize = 8 << 20;

type Failure = Box<dyn Error + Send + Sync>;

fn tls(authority: &str, settings: &EtcdSettings) -> Result<TlsConnector, Failure> {
    let certificates = |pem: &str| CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(authority)?);
    let builder = ClientConfig::builder_with_provider(allot_client::crypto::ring().into())
        .with_safe_default_protocol_versions()?;
    let builder = builder.with_root_certificates(roots);
    let config = match &settings.identity {
        Some((chain, key)) => builder
            .with_client_auth_cert(certificates(chain)?, PrivateKeyDer::from_pem_slice(key.reveal().as_bytes())?)?,
        None => builder.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}

async fn get(stream: impl AsyncRead + AsyncWrite + Unpin, host: &str) -> Result<String, Failure> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let read = async move {
        let request = Request::get("/metrics").header(header::HOST, host).body(String::new())?;
        let body = Limited::new(sender.send_request(request).await?.into_body(), MAX_BYTES).collect().await?;
        Ok(String::from_utf8(body.to_bytes().into())?)
    };
    tokio::join!(read, connection).0
}

pub(super) async fn read(url: &str, settings: &EtcdSettings) -> Result<Size, Failure> {
    let url: Uri = url.parse()?;
    let address = url.authority().ok_or("it has no host")?;
    let stream = TcpStream::connect(address.as_str()).await?;
    let text = match &settings.authority {
        Some(authority) => {
            let name = ServerName::try_from(address.host().trim_matches(['[', ']']).to_owned())?;
            get(tls(authority, settings)?.connect(name, stream).await?, address.as_str()).await?
        }
        None => get(stream, address.as_str()).await?,
    };
    let gauge = |name: &str| {
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse::<f64>().ok());
        value.map(|value| value as u64).ok_or(format!("it has no {name}"))
    };
    Ok(Size {
        in_use_bytes: gauge("etcd_mvcc_db_total_size_in_use_in_bytes")?,
        quota_bytes: gauge("etcd_server_quota_backend_bytes")?,
    })
}
