//! What a master writes into its folder for people to copy.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use allot_config::{ADMIN_TOKEN_FILE, WORKER_TOKEN_FILE, own_masters_dir, write_private};
use allot_proto::store::v1::IdentityRecord;

use crate::state::identity::{Identity, hash};
use crate::state::tokens::{ADMIN, Tokens, WORKER};

const CERTIFICATE: &str = "master.crt";
/// Only a master without a store has it, so that its tokens outlast it.
const KEY: &str = "master.key";

/// A service account may have no state folder, and its clients then name the file.
fn leave_link(folder: &Path) -> io::Result<()> {
    let (links, folder) = (own_masters_dir(), folder.canonicalize()?);
    DirBuilder::new().recursive(true).mode(0o700).create(&links)?;
    for link in fs::read_dir(&links)?.flatten().filter(|link| link.path().try_exists().is_ok_and(|exists| !exists)) {
        let _ = fs::remove_file(link.path());
    }
    let name = hex::encode(&hash(&folder.to_string_lossy())[..8]);
    std::os::unix::fs::symlink(folder, links.join(name))
}

pub(super) fn publish(folder: &Path, tokens: &Tokens, keeps_key: bool) -> io::Result<()> {
    let Some(identity) = &tokens.identity else { return Ok(()) };
    let write = |name, text: &str| write_private(&folder.join(name), text);
    if keeps_key {
        write(KEY, &identity.record.key)?;
    }
    write(CERTIFICATE, &identity.record.certificate)?;
    let _ = leave_link(folder);
    for (name, file) in [(WORKER, WORKER_TOKEN_FILE), (ADMIN, ADMIN_TOKEN_FILE)] {
        tokens.own(name).map_or(Ok(()), |token| write(file, &(token.reveal() + "\n")))?;
    }
    Ok(())
}

/// The identity that a master without a store has left.
pub(super) fn kept_identity(folder: &Path) -> Option<Identity> {
    let read = |name| fs::read_to_string(folder.join(name)).ok();
    IdentityRecord { certificate: read(CERTIFICATE)?, key: read(KEY)? }.try_into().ok()
}
