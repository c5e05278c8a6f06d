//! The messages and services in `proto/`, and their conversions to the types of `allot-core`.

mod application;
mod command;
mod resources;

pub use command::Invocation;

/// Package `allot.v1`: the gRPC interface.
#[allow(missing_docs, clippy::large_enum_variant, reason = "generated")]
pub mod v1 {
    tonic::include_proto!("allot.v1");

    /// The descriptors of both services, for reflection.
    pub const DESCRIPTOR: &[u8] = tonic::include_file_descriptor_set!("descriptor");
}

/// Package `allot.store.v1`: the values in the master's store.
pub mod store {
    /// The first version.
    pub mod v1 {
        tonic::include_proto!("allot.store.v1");
    }
}

/// Package `allot.executor.v1`: the files and the socket of an executor process.
pub mod executor {
    /// The first version.
    #[allow(missing_docs, reason = "generated")]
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

impl From<allot_core::NameError> for Invalid {
    fn from(error: allot_core::NameError) -> Self {
        Self(error.to_string())
    }
}
