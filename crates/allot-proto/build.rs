//! Compiles the protocol with protox, so that building needs no `protoc`.

use std::path::Path;

use prost::Message;
use prost_types::FileDescriptorSet;
use prost_types::field_descriptor_proto::Type;

const ROOT: &str = "../../proto";
const PUBLIC: [&str; 2] = ["allot/v1/cluster_service.proto", "allot/v1/worker_service.proto"];
const INTERNAL: [&str; 4] = [
    "allot/store/v1/archive.proto",
    "allot/store/v1/teams.proto",
    "allot/store/v1/log.proto",
    "allot/executor/v1/executor.proto",
];

/// Declares `DesiredExecutor.command` as bytes, which is the same on the wire. The master can then pass a stored
/// environment on without decoding it. No bytes stand for no command.
fn keep_commands_encoded(files: &mut FileDescriptorSet) {
    let mut messages = files.file.iter_mut().flat_map(|file| &mut file.message_type);
    let entry = messages.find(|message| message.name() == "DesiredExecutor").expect("the protocol has it");
    let command = entry.field.iter_mut().find(|field| field.name() == "command").expect("the protocol has it");
    command.set_type(Type::Bytes);
    command.type_name = None;
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={ROOT}");
    let descriptor = protox::compile(PUBLIC, [ROOT])?.encode_to_vec();
    std::fs::write(Path::new(&std::env::var("OUT_DIR")?).join("descriptor.bin"), descriptor)?;
    let mut everything = protox::compile(PUBLIC.into_iter().chain(INTERNAL), [ROOT])?;
    keep_commands_encoded(&mut everything);
    tonic_prost_build::configure().btree_map(".").codec_path("crate::codec::Codec").compile_fds(everything)?;
    Ok(())
}
