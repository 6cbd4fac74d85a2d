//! The volumes whose files the relay must put back into their subdirectories at each update.

use std::collections::{BTreeMap, HashSet};

use crate::pod::{Item, NestedVolume, PodVolume, Source, Spec};

const UPDATED_KINDS: [&str; 4] = ["configMap", "secret", "projected", "downwardAPI"];

pub fn volumes(spec: &Spec) -> Vec<NestedVolume> {
    let mut mounted = BTreeMap::<_, (&PodVolume, Vec<_>)>::new();
    // Kubernetes never updates a sub-path.
    for (container, mount, volume) in spec.mounts().filter(|(_, it, _)| !it.has_sub_path()) {
        mounted.entry(&volume.name).or_insert((volume, Vec::new())).1.push(container.target(mount));
    }
    let nested = mounted.into_values().filter_map(|(volume, targets)| {
        let layout = Layout::of(volume).filter(|it| !it.is_ambiguous())?;
        Some(NestedVolume { targets, items: layout.items })
    });
    nested.collect()
}

/// Whether the volume has a file in a subdirectory, and base names that may not tell its files apart.
pub fn has_ambiguous_items(volume: &PodVolume) -> bool {
    Layout::of(volume).is_some_and(|it| it.is_ambiguous())
}

#[derive(Default)]
struct Layout {
    items: Vec<Item>,
    /// A ConfigMap or a Secret with no `items` brings files of any name.
    has_unlisted_files: bool,
}

impl Layout {
    /// `None` unless a file is in a subdirectory.
    fn of(volume: &PodVolume) -> Option<Self> {
        let settings = volume.settings().filter(|_| UPDATED_KINDS.contains(&volume.kind()))?;
        let mut layout = Self::default();
        match &settings.sources {
            Some(parts) => parts.iter().flatten().for_each(|(kind, part)| layout.add(kind, part)),
            None => layout.add(volume.kind(), settings),
        }
        // Of two sources for one path, the later is in the file.
        layout.items.sort_by(|a, b| (&a.path, a.is_optional).cmp(&(&b.path, b.is_optional)));
        layout.items.dedup_by(|a, b| a.path == b.path);
        layout.items.iter().any(Item::is_nested).then_some(layout)
    }

    fn add(&mut self, kind: &str, source: &Source) {
        self.has_unlisted_files |=
            matches!(kind, "configMap" | "secret") && source.items.is_empty();
        let own = [&source.path, &source.credential_bundle_path, &source.key_path];
        let paths = own.into_iter().chain([&source.certificate_chain_path]);
        for path in paths.chain(source.items.iter().map(|it| &it.path)) {
            let parts = Vec::from_iter(path.split('/').filter(|it| !matches!(*it, "" | ".")));
            if !parts.is_empty() {
                self.items.push(Item { path: parts.join("/"), is_optional: source.optional });
            }
        }
    }

    fn is_ambiguous(&self) -> bool {
        let mut names = HashSet::new();
        self.has_unlisted_files || !self.items.iter().all(|item| names.insert(item.base_name()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_files_that_their_names_tell_apart_are_put_back() {
        let token = "{serviceAccountToken: {path: in/token}}";
        let projected = |other: &str| format!("projected: {{sources: [{token}, {other}]}}");
        for (source, paths, is_ambiguous) in [
            ("configMap: {}".to_owned(), "", false),
            ("secret: {items: [{path: ./a}, {path: b/}]}".to_owned(), "", false),
            ("hostPath: {path: /a/b}".to_owned(), "", false),
            ("secret: {items: [{path: b}, {path: ./x//y/a}]}".to_owned(), "b x/y/a", false),
            ("downwardAPI: {items: [{path: pod/labels}]}".to_owned(), "pod/labels", false),
            (projected("{configMap: {items: [{path: ca.crt}]}}"), "ca.crt in/token", false),
            (projected(token), "in/token", false),
            (projected("{podCertificate: {keyPath: tls/key}}"), "in/token tls/key", false),
            ("secret: {items: [{path: a/key}, {path: b/key}]}".to_owned(), "", true),
            (projected("{secret: {items: [{path: token}]}}"), "", true),
            (projected("{configMap: {name: whole}}"), "", true),
        ] {
            let spec: Spec = serde_saphyr::from_str(&format!(
                "{{volumes: [{{name: v, {source}}}], containers: [{{volumeMounts: [{{name: v}}]}}]}}"
            ))
            .unwrap();
            let found = volumes(&spec).into_iter().flat_map(|it| it.items).map(|it| it.path);
            assert_eq!(Vec::from_iter(found).join(" "), paths, "{source}");
            assert_eq!(has_ambiguous_items(&spec.volumes[0]), is_ambiguous, "{source}");
        }
    }
}
