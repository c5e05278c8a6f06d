//! The one table of who may call what. What it does not name, nobody may call.
//!
//! It is applied before a request is read. The engine's operations check the role again, whichever route calls them.

use allot_config::WebSettings;
use allot_proto::v1::Role::{self, Admin, User, Viewer, Worker};
use http::Method;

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

/// What the table says of a request to the web UI.
#[derive(Debug, Clone, Copy)]
pub(crate) struct WebRule {
    pub(crate) rule: Rule,
    /// Whether it changes the cluster.
    pub(crate) is_action: bool,
}

/// Takes the route as the router has it. None if nobody may call it with that method.
pub(crate) fn for_web(method: &Method, route: &str, settings: Option<&WebSettings>) -> Option<WebRule> {
    let action = |roles| Some(WebRule { rule: Rule::For(roles), is_action: true });
    let open_if = |is_open: fn(&WebSettings) -> bool| match settings.is_some_and(is_open) {
        true => Rule::Open,
        false => Rule::For(READERS),
    };
    let rule = match (if method == Method::HEAD { "GET" } else { method.as_str() }, route) {
        ("GET", "/healthz" | "/readyz" | "/static/{version}/{name}") | ("GET" | "POST", "/sign-in") => Rule::Open,
        ("GET", "/metrics") => open_if(|settings| settings.has_open_metrics),
        ("GET", "/json" | "/json/" | "/json/{field}") => open_if(|settings| settings.has_open_json),
        ("GET", "/" | "/workers/{id}" | "/queue" | "/teams") => Rule::For(READERS),
        ("GET", "/apps" | "/apps/{id}" | "/apps/{id}/tasks") => Rule::For(READERS),
        ("GET", "/apps/{id}/logs") | ("POST", "/apps/{id}/logs/read") => Rule::For(OWNERS),
        ("GET" | "POST", "/apps/{id}/logs/download") => Rule::For(OWNERS),
        ("POST", "/apps/{id}/kill" | "/apps/{id}/requeue" | "/apps/{id}/update") => return action(OWNERS),
        ("POST", "/apps/{id}/hold" | "/apps/{id}/release") => return action(OWNERS),
        ("POST", "/workers/{id}/cordon" | "/workers/{id}/uncordon" | "/workers/{id}/drain") => return action(ADMINS),
        _ => return None,
    };
    Some(WebRule { rule, is_action: false })
}
