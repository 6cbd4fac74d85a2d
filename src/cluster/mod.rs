//! Everything the daemon asks of Kubernetes.
//!
//! Only the node's capacity is essential. The rest is a service to the operator, and a cluster
//! that refuses it, as upstream's narrower RBAC does, costs one warning per feature.

mod abandoned;
mod api;
mod capacity;
mod census;
mod claims;
mod client;
mod context;
mod docker_config;
mod error;
mod event_queue;
mod events;
mod failures;
mod give_way;
mod installed;
mod lease;
mod legacy_relay;
mod node;
mod node_report;
mod objects;
mod peer_pod;
mod pod;
mod pod_object;
mod proxy;
mod pull_secrets;
mod quota;
mod registry_key;
mod relay_report;
mod rollout;
mod runtime_class;
mod status;
#[cfg(test)]
mod tests;
mod trial;
mod trial_claim;
mod view;
mod withdraw;

pub use census::Census;
pub use claims::Backing;
pub use client::{Cluster, Options, is_configured};
pub use context::has_context;
pub use error::Error;
pub use events::{Event, Reporter};
pub use failures::Failure;
pub use installed::{OwnPod, Settings};
pub use node_report::{NodeReport, Standing, Vcpus};
pub use peer_pod::Post;
pub use pod::Pod;
pub use pod_object::Listing;
pub use relay_report::RelayReport;
pub use status::Status;
pub use trial::{Sighting, TrialPod};
pub use trial_claim::{ClaimSighting, TrialClaim};
