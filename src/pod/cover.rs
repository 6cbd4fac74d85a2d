//! Mounts that lie inside other mounts. Kata's agent empties a file before it mounts another over it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::manifest::{Container, Mount, Spec};

/// A place in a volume that one container hides behind another mount.
pub struct Cover<'a> {
    pub container: &'a Container,
    pub mount: &'a Mount,
    /// The name of the volume beneath.
    pub volume: &'a String,
    /// In that volume.
    pub path: PathBuf,
}

impl Spec {
    /// But for a mount that covers itself, and those in a mount whose `subPathExpr` hides their place.
    pub fn covers(&self) -> Vec<Cover<'_>> {
        let mut covers = Vec::new();
        for container in self.all_containers() {
            let mounts = container.volume_mounts.iter();
            let mounts =
                BTreeMap::from_iter(mounts.map(|it| (Path::new("/").join(&it.mount_path), it)));
            covers.extend(mounts.iter().filter_map(|(place, mount)| {
                let (above, outer) =
                    place.ancestors().skip(1).find_map(|it| mounts.get_key_value(it))?;
                let path = Path::new(&outer.sub_path).join(place.strip_prefix(above).ok()?);
                let is_itself = mount.name == outer.name && path == Path::new(&mount.sub_path);
                (outer.sub_path_expr.is_empty() && !is_itself).then_some(Cover {
                    container,
                    mount,
                    volume: &outer.name,
                    path,
                })
            }));
        }
        covers
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_covers_a_place_in_the_nearest_one_above_it() {
        let spec: Spec = serde_saphyr::from_str(
            "containers: [{volumeMounts: [
               {name: a, mountPath: /data/, subPath: app}, {name: config, mountPath: /data/app.conf},
               {name: a, mountPath: /data/own, subPath: app/own}, {name: config, mountPath: /database},
               {name: scratch, mountPath: /data/tmp}, {name: config, mountPath: /data/tmp/x}]}]",
        )
        .unwrap();
        let covers =
            spec.covers().into_iter().map(|it| format!("{}:{}", it.volume, it.path.display()));
        assert_eq!(Vec::from_iter(covers), ["a:app/app.conf", "a:app/tmp", "scratch:x"]);
    }
}
