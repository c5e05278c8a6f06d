//! All that the master can be asked to change, as methods of [`Handle`](super::Handle). gRPC, REST and the web UI call
//! these, and each checks its caller and writes its own line in the log.
//!
//! | File | Operations |
//! |---|---|
//! | `applications` | `submit`, `rerun`, `watch`, `locate`, `request_relay` |
//! | `changes` | `change`, `kill`, `requeue`, `note_entry` |
//! | `maintenance` | `drain`, `cordon`, `uncordon`, `forget` |
//! | `fencing` | `fenced` |
//! | `teams` | `set_team`, `remove_team` |
//! | `tokens` | `create_token`, `revoke_token` |
//! | `workers` | `register`, `report`, `set_quiet`, `disconnect` |
//! | `outputs` | `keep_output` |
//! | `drivers` | `connect_driver`, `direct`, `disconnect_driver` |
//!
//! An operation is a method of the engine too where the simulator calls it.

mod applications;
mod changes;
mod device_reports;
mod drivers;
mod fencing;
mod maintenance;
mod outputs;
mod teams;
mod tokens;
mod workers;

pub(super) use self::applications::Accepted;
pub(crate) use self::applications::{Located, RelayTarget};
pub(super) use self::changes::Change;
pub(crate) use self::changes::Killed;
pub(crate) use self::drivers::require_driven;
pub(crate) use self::fencing::FenceTarget;
