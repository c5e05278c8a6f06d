//! The large and the secret parts of submissions, which are stored once by their hash and read when they are needed.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use prost::Message;
use ring::digest::{SHA256, digest};

pub(crate) type Blob = Arc<[u8]>;

/// The SHA-256 of a blob.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Digest(pub(crate) [u8; 32]);

impl Digest {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self::from_bytes(digest(&SHA256, bytes).as_ref()).expect("SHA-256 has this length")
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BlobError {
    #[error("the blob {0} is missing or damaged")]
    Missing(Digest),
    #[error("{0}")]
    Unreadable(String),
}

pub(crate) trait BlobSource {
    fn read(&mut self, digest: &Digest) -> Result<Blob, BlobError>;
}

pub(super) fn read_message<M: Message + Default>(source: &mut dyn BlobSource, digest: &Digest) -> Result<M, BlobError> {
    M::decode(&*source.read(digest)?).map_err(|error| BlobError::Unreadable(error.to_string()))
}

/// Some blobs, in memory.
#[derive(Debug, Clone, Default)]
pub(crate) struct Blobs(pub(crate) BTreeMap<Digest, Blob>);

impl Blobs {
    pub(crate) fn add(&mut self, bytes: &[u8]) -> Digest {
        let digest = Digest::of(bytes);
        self.0.entry(digest).or_insert_with(|| bytes.into());
        digest
    }
}

impl BlobSource for Blobs {
    fn read(&mut self, digest: &Digest) -> Result<Blob, BlobError> {
        self.0.get(digest).cloned().ok_or(BlobError::Missing(*digest))
    }
}
