//! The services that programs call: gRPC, and Spark's REST protocol. They translate, and the engine decides.

pub(crate) mod archive_service;
pub(crate) mod cluster_service;
mod drive_stream;
mod forward;
mod kept_inspection;
mod kept_output;
mod lists;
pub(crate) mod relay;
mod snapshots;
pub(crate) mod spark_rest;
pub(crate) mod worker_service;
