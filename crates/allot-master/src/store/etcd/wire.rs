//! The few fields of etcd's v3 API that are used, by their numbers. The client crates need `protoc` to build.

use prost::Message;

/// `Compare.target`.
const CREATE_REVISION: i32 = 1;
/// `Alarm.action`.
pub(crate) const LIST: i32 = 0;
pub(crate) const DISARM: i32 = 2;
/// `Alarm.kind`.
pub(crate) const NO_SPACE: i32 = 1;

/// A key as etcd has it.
#[derive(Clone, PartialEq, Message)]
pub struct KeyValue {
    /// The key.
    #[prost(bytes, tag = 1)]
    pub key: Vec<u8>,
    /// Its value.
    #[prost(bytes, tag = 5)]
    pub value: Vec<u8>,
}

/// Holds if the key was made at this revision; for 0, if it does not exist.
#[derive(Clone, PartialEq, Message)]
pub struct Compare {
    #[prost(int32, tag = 2)]
    target: i32,
    /// The key.
    #[prost(string, tag = 3)]
    pub key: String,
    /// The revision.
    #[prost(int64, optional, tag = 5)]
    pub create_revision: Option<i64>,
}

impl Compare {
    pub(crate) fn created_at(key: &str, revision: i64) -> Self {
        Self { target: CREATE_REVISION, key: key.into(), create_revision: Some(revision) }
    }
}

/// Sets a key.
#[derive(Clone, PartialEq, Message)]
pub struct Put {
    /// The key.
    #[prost(string, tag = 1)]
    pub key: String,
    /// Its value.
    #[prost(bytes, tag = 2)]
    pub value: Vec<u8>,
    #[prost(int64, tag = 3)]
    lease: i64,
}

/// Keys to read or delete.
#[derive(Clone, PartialEq, Message)]
pub struct Range {
    /// The first.
    #[prost(string, tag = 1)]
    pub first: String,
    /// The one behind the last; empty for the first alone.
    #[prost(string, tag = 2)]
    pub end: String,
    #[prost(bool, tag = 8)]
    keys_only: bool,
}

impl Range {
    pub(crate) fn new(first: &str, end: &str) -> Self {
        Self { first: first.into(), end: end.into(), keys_only: false }
    }

    /// Only for reading.
    pub(crate) fn without_values(self) -> Self {
        Self { keys_only: true, ..self }
    }
}

/// One step of a transaction; exactly one field is set.
#[derive(Clone, PartialEq, Message)]
pub struct Operation {
    /// A key to set.
    #[prost(message, optional, tag = 2)]
    pub put: Option<Put>,
    /// Keys to delete.
    #[prost(message, optional, tag = 3)]
    pub delete: Option<Range>,
}

impl Operation {
    /// A lease of 0 is none.
    pub(crate) fn put(key: &str, value: Vec<u8>, lease: i64) -> Self {
        Self { put: Some(Put { key: key.into(), value, lease }), delete: None }
    }

    pub(crate) fn delete(first: &str, end: &str) -> Self {
        Self { put: None, delete: Some(Range::new(first, end)) }
    }
}

/// A transaction.
#[derive(Clone, PartialEq, Message)]
pub struct Txn {
    /// What must hold.
    #[prost(message, repeated, tag = 1)]
    pub compare: Vec<Compare>,
    /// What is done then.
    #[prost(message, repeated, tag = 2)]
    pub success: Vec<Operation>,
}

/// Declares messages that only this crate sees, and the call that each request belongs to.
macro_rules! calls {
    ($($name:ident { $($field:ident: $type:ty = $($kind:meta),+;)* })* ; $($request:ty => $response:ty = $path:literal;)*) => {
        $(#[derive(Clone, PartialEq, Message)]
        pub(crate) struct $name { $(#[prost($($kind),+)] pub(crate) $field: $type,)* })*
        $(impl Call for $request {
            type Response = $response;
            const PATH: &str = concat!("/etcdserverpb.", $path);
        })*
    };
}

pub(crate) trait Call: Message + Clone + 'static {
    type Response: Message + Default + 'static;
    const PATH: &str;

    /// Whether current releases of etcd want the role `root` for it.
    fn needs_root() -> bool {
        Self::PATH.ends_with("/Compact") || Self::PATH.contains(".Maintenance/")
    }
}

calls! {
    Header { revision: i64 = int64, tag = 3; raft_term: u64 = uint64, tag = 4; }
    Found { header: Option<Header> = message, optional, tag = 1; keys: Vec<KeyValue> = message, repeated, tag = 2; }
    Done { header: Option<Header> = message, optional, tag = 1; succeeded: bool = bool, tag = 2; }
    Compact { revision: i64 = int64, tag = 1; is_awaited: bool = bool, tag = 2; }
    Defragment {}
    AskStatus {}
    MemberStatus { in_use_bytes: i64 = int64, tag = 9; quota_bytes: i64 = int64, tag = 12; }
    Alarm { action: i32 = int32, tag = 1; member: u64 = uint64, tag = 2; kind: i32 = int32, tag = 3; }
    Raised { member: u64 = uint64, tag = 1; kind: i32 = int32, tag = 2; }
    Alarms { raised: Vec<Raised> = message, repeated, tag = 2; }
    Grant { seconds: i64 = int64, tag = 1; }
    Renew { lease: i64 = int64, tag = 1; }
    Revoke { lease: i64 = int64, tag = 1; }
    Lease { header: Option<Header> = message, optional, tag = 1; id: i64 = int64, tag = 2; seconds: i64 = int64, tag = 3; }
    Login { user: String = string, tag = 1; password: String = string, tag = 2; }
    Token { token: String = string, tag = 2; };
    Range => Found = "KV/Range";
    Txn => Done = "KV/Txn";
    Compact => () = "KV/Compact";
    Defragment => () = "Maintenance/Defragment";
    AskStatus => MemberStatus = "Maintenance/Status";
    Alarm => Alarms = "Maintenance/Alarm";
    Grant => Lease = "Lease/LeaseGrant";
    Renew => Lease = "Lease/LeaseKeepAlive";
    Revoke => () = "Lease/LeaseRevoke";
    Login => Token = "Auth/Authenticate";
}
