//! The conformance cases and the end-to-end tests, in one binary so that they are linked once.

mod cluster;
mod conformance;
mod discovery;
mod grpc;
mod killing;
mod local;
mod manual;
mod queries;
mod restarts;
mod running;
mod sandbox;
mod settings;
mod sharing;
