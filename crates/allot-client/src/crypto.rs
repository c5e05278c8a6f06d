//! Which implementation of cryptography TLS uses.
//!
//! ring runs on any processor and reads every kind of key, but is slow on the curve P-384 and has no ML-KEM. graviola is
//! fast at both, on recent x86-64 and ARM processors. Each end of a connection chooses for itself.

use rustls::NamedGroup;
use rustls::client::{KeyShareSelection, KeyShareSelector};
use rustls::crypto::{CryptoProvider, SupportedKxGroup};

/// The provider for keys and peers that are not Allot's own.
#[allow(deprecated, reason = "rustls's other provider needs more than cargo to build")]
pub fn ring() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn graviola() -> Option<CryptoProvider> {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    if graviola::util::is_cpu_supported() {
        return Some(rustls_graviola::default_provider());
    }
    None
}

/// The provider for both ends of a connection to a master.
///
/// It prefers the hybrid of X25519 and ML-KEM-768. That is rated as strong as P-384, also resists quantum computers, and
/// takes a fraction of the time. A peer that lacks it gets P-384, after one more round trip.
pub fn provider() -> CryptoProvider {
    let mut provider = ring();
    let faster = graviola().map_or_else(Vec::new, |graviola| graviola.kx_groups);
    let find = |name| faster.iter().copied().find(|group| group.name() == name);
    let classical = provider.kx_groups.iter().map(|group| find(group.name()).unwrap_or(*group));
    provider.kx_groups = find(NamedGroup::X25519MLKEM768).into_iter().chain(classical).collect();
    provider
}

/// The provider that signs with a cluster's own key, and checks such signatures.
pub fn for_cluster_key() -> CryptoProvider {
    graviola().unwrap_or_else(ring)
}

/// Sends a key share for the preferred key exchange alone. A master that lacks it asks for another.
#[derive(Debug)]
pub struct PreferredKeyShare;

impl KeyShareSelector for PreferredKeyShare {
    fn select_key_shares(
        &self,
        _hint: Option<usize>,
        _supported: &[&'static dyn SupportedKxGroup],
    ) -> KeyShareSelection {
        KeyShareSelection::new().with(0)
    }
}

/// Makes [`provider`] the default of the process, unless it has one. tonic can be given no other.
pub(crate) fn install_default() {
    let _ = provider().install_default();
}
