//! The types and services generated from `proto/`.

// Generated code is not held to our lints.
#![allow(unused_qualifications, clippy::enum_variant_names)]

/// The services of the hypervisor socket, as an encoded `FileDescriptorSet` for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

pub mod agent {
    tonic::include_proto!("peerpod.agent");
}

pub mod csi {
    tonic::include_proto!("csi.v1");
}

pub mod hypervisor {
    tonic::include_proto!("hypervisor");
}

pub mod pluginregistration {
    tonic::include_proto!("pluginregistration");
}

pub mod podvminfo {
    tonic::include_proto!("podvminfo");
}

pub mod ttrpc {
    tonic::include_proto!("ttrpc");
}

pub mod relay {
    tonic::include_proto!("peerpod.relay.v1");

    impl std::fmt::Debug for Identity {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.debug_struct("Identity").finish_non_exhaustive()
        }
    }

    impl std::fmt::Debug for Setup {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.debug_struct("Setup").finish_non_exhaustive()
        }
    }
}
