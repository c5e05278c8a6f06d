//! The one table of who may call what. What it does not name, nobody may call.
//!
//! It is applied before a request is read. The engine's operations check the role again, whichever route calls them.

use allot_config::WebSettings;
use allot_proto::v1::Role::{self, Admin, User, Viewer, Worker};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Rule {
    /// It tells nothing about the cluster but whether this master leads, and needs no token.
    Open,
    /// A standby, which cannot check tokens, answers anyone.
    OpenOnStandby,
    For(&'static [Role]),
}

pub(crate) const READERS: &[Role] = &[Viewer, User, Admin];
/// Each of their calls also checks whose the application is.
pub(crate) const OWNERS: &[Role] = &[User, Admin];
pub(crate) const ADMINS: &[Role] = &[Admin];
pub(crate) const WORKERS: &[Role] = &[Worker];
const NOBODY: Rule = Rule::For(&[]);

pub(crate) fn for_grpc(path: &str) -> Rule {
    match path.strip_prefix('/').and_then(|path| path.split_once('/')).unwrap_or_default() {
        ("grpc.health.v1.Health", "Check" | "Watch") => Rule::Open,
        (
            "grpc.reflection.v1.ServerReflection" | "grpc.reflection.v1alpha.ServerReflection",
            "ServerReflectionInfo",
        ) => Rule::Open,
        ("allot.v1.WorkerService", "Link" | "Relay" | "KeepOutput" | "FetchSnapshot") => Rule::For(WORKERS),
        // The call itself checks that the token is a master's.
        ("allot.store.v1.ArchiveService", "Exchange" | "ListSnapshots" | "CopySnapshot") => Rule::For(WORKERS),
        ("allot.v1.ClusterService", method) => match method {
            "GetLeader" => Rule::OpenOnStandby,
            "GetCaller" => Rule::For(&[Viewer, User, Admin, Worker]),
            "GetStatus" | "ListWorkers" | "ListDevices" | "ListUsage" | "ListTeams" | "GetWebLink" => {
                Rule::For(READERS)
            }
            "GetApplication" | "ListApplications" | "ListQueue" | "Watch" => Rule::For(READERS),
            "Submit" | "Rerun" | "Drive" | "Kill" | "Requeue" | "Change" | "Exec" | "ReadLogs" | "ReadTaskLogs"
            | "WriteStdin" => Rule::For(OWNERS),
            "Forward" | "GetSnapshotLimits" | "PutSnapshot" | "ReadFiles" => Rule::For(OWNERS),
            "Drain" | "Cordon" | "Uncordon" | "Forget" | "SetTeam" | "RemoveTeam" => Rule::For(ADMINS),
            "CreateToken" | "ListTokens" | "RevokeToken" => Rule::For(ADMINS),
            _ => NOBODY,
        },
        _ => NOBODY,
    }
}

/// Takes the word after `/v1/submissions/`.
pub(crate) fn for_rest(call: &str) -> Rule {
    match call {
        "readyz" => Rule::Open,
        "status" => Rule::For(READERS),
        "create" | "kill" | "killall" | "clear" => Rule::For(OWNERS),
        _ => NOBODY,
    }
}

/// Takes the first part of the path. The pages, whatever their names, only read.
pub(crate) fn for_web(part: &str, open: Option<&WebSettings>) -> Rule {
    match part {
        "healthz" | "readyz" | "static" | "sign-in" => Rule::Open,
        "metrics" if open.is_some_and(|it| it.has_open_metrics) => Rule::Open,
        "json" if open.is_some_and(|it| it.has_open_json) => Rule::Open,
        _ => Rule::For(READERS),
    }
}
