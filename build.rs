//! Generates the protobuf types and gRPC services. `protox` stands in for `protoc`.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);

    let public = protox::compile(["hypervisor.proto", "podvminfo.proto"], ["proto"])?;
    fs::write(out.join("descriptors.bin"), public.encode_to_vec())?;
    tonic_prost_build::configure().compile_fds(public)?;

    let internal = protox::compile(["agent.proto", "relay.proto", "ttrpc.proto"], ["proto"])?;
    tonic_prost_build::configure()
        .bytes(".ttrpc")
        .btree_map(".peerpod.agent")
        // They hold a private key, and pull secrets.
        .skip_debug([".peerpod.relay.v1.Identity", ".peerpod.relay.v1.Setup"])
        .skip_debug([".peerpod.agent.CopyFileRequest"])
        .compile_fds(internal)?;

    let storage = protox::compile(["csi.proto", "pluginregistration.proto"], ["proto"])?;
    tonic_prost_build::configure().btree_map(".csi").compile_fds(storage)?;
    Ok(())
}
