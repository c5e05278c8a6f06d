//! The messages and services in `proto/`, and their conversions to the types of `allot-core`.

mod application;
mod codec;
mod command;
mod container;
mod driven;
#[doc(hidden)]
pub mod inspect;
mod job;
mod output_files;
mod profile;
mod resources;
mod server;
mod tail;
mod template;
mod usage;
#[doc(hidden)]
pub mod usage_series;
#[doc(hidden)]
pub mod words;

pub use command::{Invocation, check_signal, signal_name, signal_number};
pub use job::{check_steps, read_job, read_job_without_lines};
pub use resources::{addresses_from_wire, addresses_to_wire};
pub use server::{port_placeholder, port_variable};
pub use tail::{keep_last_lines, start_of_last_lines};
pub use template::{TaskValues, fill_application, has_placeholder, uses_entry};

/// The most that a submission may take, lines included.
pub const MAX_SUBMISSION_BYTES: usize = 128 << 20;

/// How many ended applications a list has, unless its caller or the site says otherwise.
pub const USUALLY_LISTED: usize = 10_000;

/// In a standby's refusal: the address of the leader, or nothing.
pub const LEADER_METADATA: &str = "allot-leader";

/// Package `allot.v1`: the gRPC interface.
#[allow(missing_docs, clippy::large_enum_variant, reason = "generated")]
pub mod v1 {
    tonic::include_proto!("allot.v1");

    /// The descriptors of both services, for reflection.
    pub const DESCRIPTOR: &[u8] = tonic::include_file_descriptor_set!("descriptor");
}

/// Package `allot.store.v1`: the values in the master's store.
#[doc(hidden)]
pub mod store {
    /// The first version.
    #[allow(missing_docs, reason = "generated")]
    pub mod v1 {
        tonic::include_proto!("allot.store.v1");
    }
}

/// Package `allot.executor.v1`: the files and the socket of an executor process.
#[doc(hidden)]
pub mod executor {
    /// The first version.
    #[allow(missing_docs, clippy::large_enum_variant, reason = "generated")]
    pub mod v1 {
        tonic::include_proto!("allot.executor.v1");
    }
}

/// A message that does not describe a valid value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

impl Invalid {
    /// The error for a field that must be set and is not.
    pub fn missing(field: &str) -> Self {
        Self(format!("`{field}` is not set; set it"))
    }
}

macro_rules! invalid_from {
    ($($error:ty),*) => {$(
        impl From<$error> for Invalid {
            fn from(error: $error) -> Self {
                Self(error.to_string())
            }
        }
    )*};
}

invalid_from!(
    allot_core::NameError,
    allot_core::TaskSetError,
    allot_core::ProfileError,
    allot_core::JobError,
    allot_core::ConstraintError
);
