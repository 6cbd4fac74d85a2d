//! Generates the protobuf types and gRPC services. `protox` stands in for `protoc`.
//! In a release build it also orders the code.

use std::error::Error;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use prost::Message;

const LINK_ORDER: &str = "benches/link-order.ld";
/// The first glibc that loads them.
const PACKED_RELOCATIONS: (u32, u32) = (2, 36);
/// Set for a binary that must run on an older glibc than that of its build.
const PORTABLE: &str = "PEERPOD_PORTABLE";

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
    order_functions()
}

/// Puts together the functions that a daemon runs. The kernel maps code in blocks of 64 KiB, so
/// scattered among the rest they would keep nearly all of the binary in memory.
fn order_functions() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={LINK_ORDER}");
    // The toolchain's own linkers read the script. mold and gold do not.
    let has_other_linker = env::var("CARGO_ENCODED_RUSTFLAGS")?.contains("-fuse-ld");
    if env::var("PROFILE")? == "release" && !has_other_linker {
        let script = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join(LINK_ORDER);
        println!("cargo::rustc-link-arg-bins=-T{}", script.display());
        // The loader reads all relocations into memory. Packed, they are 14 KiB and not 750.
        println!("cargo::rerun-if-env-changed={PORTABLE}");
        let is_for_here = env::var("HOST")? == env::var("TARGET")? && env::var(PORTABLE).is_err();
        if is_for_here && glibc() >= Some(PACKED_RELOCATIONS) {
            println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
        }
    }
    Ok(())
}

/// The version on this machine, unless it has another C library.
fn glibc() -> Option<(u32, u32)> {
    let output = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    let mut numbers = text.trim().strip_prefix("glibc ")?.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
