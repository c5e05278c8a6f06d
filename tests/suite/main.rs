//! The conformance cases and the end-to-end tests, in one binary so that they are linked once.

mod arrays;
mod cluster;
mod conformance;
mod discovery;
mod driven;
mod etcd;
mod failures;
mod grpc;
mod hardware;
mod housekeeping;
mod killing;
mod local;
mod losses;
mod manual;
mod masters;
mod orphans;
mod queries;
mod restarts;
mod running;
mod sandbox;
mod settings;
mod sharing;
mod spark;
mod stages;
mod store;
mod yarn;
