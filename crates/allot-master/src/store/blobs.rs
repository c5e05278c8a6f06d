//! Reads blobs from the store, and keeps the latest few: a sweep's commands share an environment, and an array's orders
//! come from one chunk of lines after another.

use std::collections::{HashMap, VecDeque};

use super::{BLOB, Store, StoreError};
use crate::submissions::{Blob, BlobError, BlobSource, Digest};

const CACHE_BYTES: usize = 4 << 20;

pub(crate) fn key(digest: &Digest) -> String {
    format!("{BLOB}{digest}")
}

impl From<BlobError> for StoreError {
    fn from(error: BlobError) -> Self {
        Self::Database(error.to_string())
    }
}

#[derive(Default)]
pub(crate) struct BlobCache {
    blobs: HashMap<Digest, Blob>,
    oldest_first: VecDeque<Digest>,
    bytes: usize,
}

impl BlobCache {
    pub(crate) fn over<'a>(&'a mut self, store: &'a mut dyn Store) -> impl BlobSource + 'a {
        CachedStore { cache: self, store }
    }

    pub(crate) fn insert(&mut self, digest: Digest, blob: Blob) {
        if self.blobs.contains_key(&digest) {
            return;
        }
        self.bytes += blob.len() + size_of::<(Digest, Digest, Blob)>();
        self.blobs.insert(digest, blob);
        self.oldest_first.push_back(digest);
        while self.bytes > CACHE_BYTES
            && let Some(blob) = self.oldest_first.pop_front().and_then(|oldest| self.blobs.remove(&oldest))
        {
            self.bytes -= blob.len() + size_of::<(Digest, Digest, Blob)>();
        }
    }
}

struct CachedStore<'a> {
    cache: &'a mut BlobCache,
    store: &'a mut dyn Store,
}

impl BlobSource for CachedStore<'_> {
    fn read(&mut self, digest: &Digest) -> Result<Blob, BlobError> {
        if let Some(blob) = self.cache.blobs.get(digest) {
            return Ok(blob.clone());
        }
        let found = self.store.read_blob(&key(digest)).map_err(|error| BlobError::Unreadable(error.to_string()))?;
        let blob: Blob = found.ok_or(BlobError::Missing(*digest))?.into();
        if Digest::of(&blob) != *digest {
            return Err(BlobError::Missing(*digest));
        }
        self.cache.insert(*digest, blob.clone());
        Ok(blob)
    }
}
