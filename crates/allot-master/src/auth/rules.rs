//! The one table of who may call what. What it does not name, nobody may call.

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

pub(crate) const READERS: Rule = Rule::For(&[Viewer, User, Admin]);
/// Each of these also checks whose the application is.
const OWNERS: Rule = Rule::For(&[User, Admin]);
const NOBODY: Rule = Rule::For(&[]);

pub(crate) fn for_grpc(path: &str) -> Rule {
    match path.strip_prefix('/').and_then(|path| path.split_once('/')).unwrap_or_default() {
        ("grpc.health.v1.Health", "Check" | "Watch") => Rule::Open,
        (
            "grpc.reflection.v1.ServerReflection" | "grpc.reflection.v1alpha.ServerReflection",
            "ServerReflectionInfo",
        ) => Rule::Open,
        ("allot.v1.WorkerService", "Link" | "Relay") => Rule::For(&[Worker]),
        ("allot.v1.ClusterService", method) => match method {
            "GetLeader" => Rule::OpenOnStandby,
            "GetCaller" => Rule::For(&[Viewer, User, Admin, Worker]),
            "GetStatus" | "ListWorkers" | "ListDevices" | "ListUsage" | "GetWebLink" => READERS,
            "GetApplication" | "ListApplications" | "Watch" => READERS,
            "Submit" | "Rerun" | "Drive" | "Kill" | "ReadLogs" | "ReadTaskLogs" | "WriteStdin" => OWNERS,
            "Drain" | "Cordon" | "Uncordon" | "Forget" => Rule::For(&[Admin]),
            "CreateToken" | "ListTokens" | "RevokeToken" => Rule::For(&[Admin]),
            _ => NOBODY,
        },
        _ => NOBODY,
    }
}

/// Takes the word after `/v1/submissions/`.
pub(crate) fn for_rest(call: &str) -> Rule {
    match call {
        "readyz" => Rule::Open,
        "status" => READERS,
        "create" | "kill" => OWNERS,
        _ => NOBODY,
    }
}

/// Takes the first part of the path. The pages, whatever their names, only read.
pub(crate) fn for_web(part: &str, open: Option<&WebSettings>) -> Rule {
    match part {
        "healthz" | "readyz" | "static" | "sign-in" | "sign-out" => Rule::Open,
        "metrics" if open.is_some_and(|it| it.has_open_metrics) => Rule::Open,
        "json" if open.is_some_and(|it| it.has_open_json) => Rule::Open,
        _ => READERS,
    }
}
