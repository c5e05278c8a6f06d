//! Compiles the protocol with protox, so that building needs no `protoc`.

use std::path::Path;

use prost::Message;

const ROOT: &str = "../../proto";
const PUBLIC: [&str; 2] = ["allot/v1/cluster_service.proto", "allot/v1/worker_service.proto"];
const INTERNAL: [&str; 4] = [
    "allot/store/v1/archive.proto",
    "allot/store/v1/teams.proto",
    "allot/store/v1/log.proto",
    "allot/executor/v1/executor.proto",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={ROOT}");
    let descriptor = protox::compile(PUBLIC, [ROOT])?.encode_to_vec();
    std::fs::write(Path::new(&std::env::var("OUT_DIR")?).join("descriptor.bin"), descriptor)?;
    let everything = protox::compile(PUBLIC.into_iter().chain(INTERNAL), [ROOT])?;
    tonic_prost_build::configure().btree_map(".").codec_path("crate::codec::Codec").compile_fds(everything)?;
    Ok(())
}
