//! Snapshots of directories: how a client takes them, how masters and workers store them by hash, and how they travel.
//! No part of this is kept from release to release, except for the layout of a [`Store`].

mod entry;
mod hashing;
mod manifest;
mod parallel;
mod receiver;
mod scan;
mod sender;
mod store;
mod sweep;
mod transfer;

pub use entry::{
    entry_of, is_plain_path, is_virtual_environment, link_stays_within, modified, path_of, relative_target, shown,
};
pub use hashing::Hashing;
pub use manifest::{MAX_ENTRIES, MAX_MANIFEST_BYTES, Manifest, is_id};
pub use parallel::in_parallel;
pub use receiver::Receiver;
pub use scan::{Limits, Tree};
pub use sender::Sender;
pub use store::{Durability, Store, StoreLock};
pub use sweep::Retention;
pub use transfer::{blocking, download, read_part};
