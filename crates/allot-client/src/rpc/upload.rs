//! Takes a snapshot and sends the master what it lacks of it.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use allot_proto::v1::put_snapshot_request::Message as Request;
use allot_proto::v1::put_snapshot_response::Message as Response;
use allot_proto::v1::{self, FileKind};
use allot_snapshot::{Limits, Manifest, Sender, Tree, blocking, path_of, shown};
use futures_util::TryStreamExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Code;

use super::client::{Outage, PATIENCE};
use super::{Client, ClientError};

/// How often a tree is read, if a file keeps changing before it has been sent.
const TRIES: u32 = 3;
const LEFT_OUT_SHOWN: usize = 5;
/// An upload of more than this is announced.
const LARGE_BYTES: u64 = 10 << 20;

enum Failure {
    /// A file is no longer as it was when it was hashed.
    Changed(String),
    Call(ClientError),
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        Self::Call(error)
    }
}

impl From<tonic::Status> for Failure {
    fn from(status: tonic::Status) -> Self {
        if status.code() == Code::Aborted { Self::Changed(status.message().into()) } else { Self::Call(status.into()) }
    }
}

fn bad_tree(error: io::Error) -> ClientError {
    ClientError::BadRequest(error.to_string())
}

/// The commit that is checked out, and whether anything in the directory differs from it.
fn git_state(directory: &Path) -> Option<(String, bool)> {
    directory.ancestors().find(|it| it.join(".git").exists())?;
    let mut git = Command::new("git");
    git.args(["--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=normal", "--", "."]);
    let output = git.current_dir(directory).stdin(Stdio::null()).output().ok()?;
    let status = String::from_utf8_lossy(&output.stdout);
    let commit = status.lines().find_map(|line| line.strip_prefix("# branch.oid ")).filter(|it| *it != "(initial)")?;
    Some((commit.into(), status.lines().any(|line| !line.starts_with('#'))))
}

impl Client {
    async fn put_snapshot(&self, root: &Path, manifest: &Manifest) -> Result<(), Failure> {
        let (requests, outgoing) = mpsc::channel(2);
        let send = |message| requests.send(v1::PutSnapshotRequest { message: Some(message) });
        let _ = send(Request::Manifest(manifest.encoded().into())).await;
        let mut responses = self.stub().await?.put_snapshot(ReceiverStream::new(outgoing)).await?.into_inner();
        let cut_off = || Failure::Call(ClientError::Interrupted("the master did not confirm the snapshot".into()));
        let Some(Response::Missing(missing)) = responses.message().await?.and_then(|it| it.message) else {
            return Err(cut_off());
        };
        let files = manifest.files_at(&missing.positions).map_err(bad_tree)?;
        if let bytes @ LARGE_BYTES.. = files.iter().map(|file| file.size).sum() {
            self.say(&format!("sending {} MiB of the snapshot", bytes >> 20));
        }
        let pieces = Sender::new(files.iter().map(|file| (root.join(path_of(&file.path)), file.size))).into_stream();
        let upload = async {
            let mut pieces = std::pin::pin!(pieces);
            while let Some(piece) = pieces.try_next().await? {
                // If the stream has broken, the response says why.
                if send(Request::Data(piece)).await.is_err() {
                    break;
                }
            }
            std::future::pending::<io::Result<()>>().await
        };
        tokio::select! {
            Err(error) = upload => Err(Failure::Changed(error.to_string())),
            stored = responses.message() => stored?.map(drop).ok_or_else(cut_off),
        }
    }

    /// Fails with `Refused` if the tree is over a limit.
    async fn upload(
        &self,
        root: &Path,
        scan: impl Fn() -> io::Result<Tree> + Clone + Send + 'static,
    ) -> Result<v1::Snapshot, ClientError> {
        let limits =
            self.query(|mut stub| async move { stub.get_snapshot_limits(v1::GetSnapshotLimitsRequest {}).await });
        let limits = limits.await.map(|limits| Limits { bytes: limits.max_bytes, entries: limits.max_entries })?;
        let mut tries = 0;
        loop {
            tries += 1;
            let tree = blocking(scan.clone()).await.map_err(bad_tree)?;
            if let Some(excess) = tree.excess(limits) {
                return Err(ClientError::Refused(excess));
            } else if tries == 1 {
                self.say_left_out(&tree.left_out);
            }
            let manifest = blocking(|| tree.into_manifest()).await.map_err(bad_tree)?;
            let mut outage = Outage::default();
            let problem = loop {
                match self.put_snapshot(root, &manifest).await {
                    Ok(()) => return Ok(describe(root, &manifest)),
                    Err(Failure::Changed(problem)) => break problem,
                    Err(Failure::Call(error)) => self.endure(&mut outage, error, PATIENCE).await?,
                }
            };
            if tries == TRIES {
                let problem = format!("a file keeps changing while it is sent ({problem}); exclude it in .allotignore");
                return Err(ClientError::BadRequest(problem));
            }
        }
    }

    fn say_left_out(&self, left_out: &[String]) {
        for problem in left_out.iter().take(LEFT_OUT_SHOWN) {
            self.say(&format!("warning: left out of the snapshot: {problem}"));
        }
        if let more @ 1.. = left_out.len().saturating_sub(LEFT_OUT_SHOWN) {
            self.say(&format!("warning: {more} more are left out of the snapshot"));
        }
    }

    /// Takes the request's snapshot and sends it, unless it has none or that has been done. [`Self::submit`] does this
    /// too.
    pub async fn send_snapshot(&self, request: &mut v1::SubmitRequest) -> Result<(), ClientError> {
        let wanted = request.command.as_mut().and_then(|command| command.snapshot.as_mut());
        let Some(snapshot) = wanted.filter(|snapshot| snapshot.id.is_empty()) else { return Ok(()) };
        let root = path_of(&snapshot.root).to_owned();
        let (for_git, for_scan) = (root.clone(), root.clone());
        let git = tokio::task::spawn_blocking(move || git_state(&for_git));
        let sent =
            Box::pin(self.upload(&root, move || Tree::of_directory(&for_scan))).await.map_err(|error| match error {
                ClientError::Refused(excess) => ClientError::Refused(format!(
                    "{} has {excess}; exclude what the work does not need in .allotignore",
                    shown(&root)
                )),
                error => error,
            })?;
        if sent.files == 0 {
            self.say(&format!(
                "warning: the snapshot of {} has no files; check each .gitignore in and above it",
                shown(&root)
            ));
        }
        let (git_commit, git_dirty) = git.await.ok().flatten().unwrap_or_default();
        *snapshot = v1::Snapshot { git_commit, git_dirty, ..sent };
        Ok(())
    }

    /// Sends a snapshot that has these files under their absolute paths. Fails with `Refused` if they are over a limit.
    pub async fn send_files(&self, paths: BTreeSet<PathBuf>) -> Result<v1::Snapshot, ClientError> {
        self.upload(Path::new("/"), move || Tree::of_files(&paths)).await
    }
}

fn describe(root: &Path, manifest: &Manifest) -> v1::Snapshot {
    v1::Snapshot {
        id: manifest.id().into(),
        root: root.as_os_str().as_encoded_bytes().into(),
        files: manifest.entries().iter().filter(|entry| entry.kind() != FileKind::Directory).count() as u64,
        bytes: manifest.bytes(),
        ..Default::default()
    }
}
