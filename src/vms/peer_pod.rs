//! A VM's PeerPod, which lets upstream's peerpod-ctrl delete the VM if we cannot.

use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
use tokio::sync::oneshot;
use tracing::{Instrument, warn};

use super::entry::{Key, Origin, PeerPod};
use super::ledger::Ledger;
use super::state::State;
use crate::azure::Holder;
use crate::clock;
use crate::cluster::{self, Cluster, Post, Reporter};

/// The API server gives up on a request after this long.
const API_SERVERS_LIMIT: Duration = Duration::from_secs(60);
const RELEASE_INTERVAL: Duration = Duration::from_secs(20);

/// Sends the POST from a task of its own, so that its end is known even if the start is abandoned.
/// The receiver resolves when the POST has been answered or given up.
pub(super) fn create(
    ledger: &Arc<Ledger>,
    key: &Key,
    reporter: &Reporter,
) -> oneshot::Receiver<()> {
    let (ledger, key, reporter) = (ledger.clone(), key.clone(), reporter.clone());
    ledger.note(&key, |entry| entry.peer_pod = PeerPod::Creating);
    let (sent, receiver) = oneshot::channel();
    let post = async move {
        let post = reporter.create_peer_pod(key.id.name(), key.id.as_str()).await;
        drop(sent);
        if post == Post::InDoubt {
            clock::sleep(API_SERVERS_LIMIT).await;
        }
        ledger.note(&key, |entry| entry.peer_pod = PeerPod::MayExist);
    };
    tokio::spawn(post.in_current_span());
    receiver
}

/// The PeerPod stays until Azure has taken the DELETE. A kept VM's goes at once, or peerpod-ctrl
/// would delete the VM with its pod.
pub(super) async fn release(ledger: &Ledger, key: &Key, cluster: Option<&Cluster>) {
    ledger
        .until_moved_on(key, |entry| {
            matches!(entry.state, State::Deleting(_)) || entry.peer_pod == PeerPod::Creating
        })
        .await;
    let Some(entry) = ledger.get(key).filter(|it| it.peer_pod != PeerPod::Theirs) else { return };
    let is_swept = entry.origin == Origin::Swept;
    let attempt = || async {
        let released = match (cluster, &key.owner.holder) {
            (Some(cluster), Holder::Pod(pod)) => {
                cluster.release_peer_pod(&pod.namespace, key.id.name()).await
            }
            // Only its node's ledger knew whether a pod had claimed it.
            (Some(cluster), Holder::Pool) if is_swept => {
                cluster.release_peer_pod_anywhere(key.id.name()).await
            }
            (None, _) | (_, Holder::Pool | Holder::Selftest) => Ok(()),
        };
        ledger.note(key, |entry| entry.peer_pod = PeerPod::ReleaseTried);
        released
    };
    let warn = |error: &cluster::Error, _| {
        warn!("cannot release PeerPod {}: {error}; it will be tried again", key.id.name());
    };
    let _ = attempt.retry(clock::backoff(RELEASE_INTERVAL, RELEASE_INTERVAL)).notify(warn).await;
}
