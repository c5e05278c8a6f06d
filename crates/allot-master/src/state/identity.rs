//! The cluster's own certificate and key, and the tokens that rest on them.

use std::sync::Arc;

use allot_client::crypto;
use allot_config::Token;
use allot_proto::store::v1::IdentityRecord;
use ring::rand::{SecureRandom, SystemRandom};
use ring::{digest, hmac};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

pub(crate) fn hash(secret: &str) -> Vec<u8> {
    digest::digest(&digest::SHA256, secret.as_bytes()).as_ref().into()
}

/// Both are PEM. Fails with what is wrong with them.
pub(crate) fn certified_key(chain: &str, key: &str, provider: &CryptoProvider) -> Result<Arc<CertifiedKey>, String> {
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or("there is no certificate in PEM")?;
    let key =
        PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| "there is no unencrypted private key in PEM")?;
    let key = CertifiedKey::from_der(chain, key, provider);
    key.map(Arc::new).map_err(|error| format!("the key does not go with the certificate ({error})"))
}

#[derive(Clone)]
pub(crate) struct Identity {
    pub(crate) record: IdentityRecord,
    pub(crate) key: Arc<CertifiedKey>,
}

impl TryFrom<IdentityRecord> for Identity {
    type Error = String;

    fn try_from(record: IdentityRecord) -> Result<Self, String> {
        Ok(Self { key: certified_key(&record.certificate, &record.key, &crypto::for_cluster_key())?, record })
    }
}

impl Identity {
    /// It does not expire. The other names are for programs on the master's machine that are given the certificate.
    pub(crate) fn generate() -> Self {
        let names = [Token::SERVER_NAME, "localhost", "127.0.0.1", "::1"].map(String::from);
        let made =
            rcgen::generate_simple_self_signed(names).expect("the names are valid, and the system has randomness");
        let record = IdentityRecord { certificate: made.cert.pem(), key: made.signing_key.serialize_pem() };
        record.try_into().expect("what was just made can be read")
    }

    pub(crate) fn random_token(&self) -> Token {
        let mut secret = [0; Token::SECRET_BYTES];
        SystemRandom::new().fill(&mut secret).expect("the system has randomness");
        Token::new(&self.key.cert[0], secret)
    }

    /// A token that any master of the cluster can work out again, although no store has it.
    pub(crate) fn derived_token(&self, purpose: &str) -> Token {
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, self.record.key.as_bytes()), purpose.as_bytes());
        Token::new(&self.key.cert[0], std::array::from_fn(|at| tag.as_ref()[at]))
    }
}

#[cfg(test)]
mod tests {
    use rustls::sign::SingleCertAndKey;
    use rustls::{ClientConfig, NamedGroup, RootCertStore, ServerConfig};
    use tokio_rustls::{TlsAcceptor, TlsConnector};

    use super::*;

    /// Makes a handshake with a new cluster's key, and returns its key exchange.
    async fn agreed_by(client: CryptoProvider, server: CryptoProvider) -> NamedGroup {
        let (key, mut roots) = (Identity::generate().key, RootCertStore::empty());
        roots.add(key.cert[0].clone()).unwrap();
        let client = ClientConfig::builder_with_provider(client.into()).with_safe_default_protocol_versions().unwrap();
        let mut client = client.with_root_certificates(roots).with_no_client_auth();
        client.kx_selector = &crypto::PreferredKeyShare;
        let client = TlsConnector::from(Arc::new(client));
        let server = ServerConfig::builder_with_provider(server.into()).with_safe_default_protocol_versions().unwrap();
        let server = server.with_no_client_auth().with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
        let (near, far) = tokio::io::duplex(1 << 16);
        let connecting = client.connect(Token::SERVER_NAME.try_into().unwrap(), near);
        let (connected, _) = tokio::try_join!(connecting, TlsAcceptor::from(Arc::new(server)).accept(far)).unwrap();
        connected.get_ref().1.negotiated_key_exchange_group().unwrap().name()
    }

    #[tokio::test]
    async fn a_peer_that_has_only_ring_gets_p384_and_no_weaker_curve() {
        assert_eq!(agreed_by(crypto::ring(), crypto::provider()).await, NamedGroup::secp384r1);
        assert_eq!(agreed_by(crypto::provider(), crypto::ring()).await, NamedGroup::secp384r1);
    }

    #[tokio::test]
    async fn peers_use_the_hybrid_key_exchange_if_their_processor_has_it() {
        let has_hybrid = crypto::for_cluster_key().kx_groups.iter().any(|it| it.name() == NamedGroup::X25519MLKEM768);
        let expected = if has_hybrid { NamedGroup::X25519MLKEM768 } else { NamedGroup::secp384r1 };
        assert_eq!(agreed_by(crypto::provider(), crypto::provider()).await, expected);
    }
}
