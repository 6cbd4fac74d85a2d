//! Whether a person has given kubectl a cluster at all.

use std::env;
use std::path::PathBuf;

use kube::config::Kubeconfig;

/// A configuration that cannot be read counts as one: it may well name a cluster.
pub fn has_context() -> bool {
    let files: Vec<PathBuf> = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    };
    let names_one = |file: &PathBuf| match Kubeconfig::read_from(file) {
        Ok(config) => config.current_context.is_some_and(|name| !name.is_empty()),
        Err(_) => file.try_exists().unwrap_or(true),
    };
    files.iter().any(names_one)
        || env::var_os("KUBERNETES_SERVICE_HOST").is_some_and(|it| !it.is_empty())
}
