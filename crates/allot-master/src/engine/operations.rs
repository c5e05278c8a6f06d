//! All that the master can be asked to change, as methods of [`Handle`](super::Handle). gRPC, REST and the web UI call
//! these, and each checks its caller and writes its own line in the log.
//!
//! | File | Operations |
//! |---|---|
//! | `applications` | `submit`, `rerun`, `kill`, `requeue`, `watch`, `locate`, `request_relay` |
//! | `maintenance` | `drain`, `cordon`, `uncordon`, `forget` |
//! | `fencing` | `fenced` |
//! | `tokens` | `create_token`, `revoke_token` |
//! | `workers` | `register`, `report`, `set_quiet`, `disconnect` |
//! | `outputs` | `keep_output` |
//! | `drivers` | `connect_driver`, `direct`, `disconnect_driver` |
//!
//! An operation is a method of the engine too where the simulator calls it.

mod applications;
mod device_reports;
mod drivers;
mod fencing;
mod maintenance;
mod outputs;
mod tokens;
mod workers;

pub(super) use self::applications::Accepted;
pub(crate) use self::applications::{Killed, Located, RelayTarget};
pub(crate) use self::drivers::require_driven;
pub(crate) use self::fencing::FenceTarget;
