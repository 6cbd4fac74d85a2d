//! Gives a container's mounts the sources that the set-up names.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use tonic::Status;

use super::container::Container;
use crate::pod::{MountEdit, Step, StepName, SubPath};
use crate::printable::shorten;
use crate::proto::agent;
use crate::relay::calls::Call;
use crate::relay::rewrite;
use crate::shell::quote;

/// The kernel's limit on a path. It also bounds what an expression can grow to.
const MAX_PATH: usize = 4096;

pub struct Edited {
    pub create: Call,
    /// Must pass before the container starts, if it has a sub-path.
    pub check: Option<Step>,
}

/// `None` if no edit is this container's.
pub fn edit(
    edits: &[MountEdit],
    container: &Container,
    create: &Call,
) -> Result<Option<Edited>, Status> {
    let (mut sources, mut volumes) = (BTreeMap::<&Path, _>::new(), BTreeMap::<_, Volume>::new());
    for edit in edits.iter().filter(|edit| container.owns(&edit.target)) {
        let refusal = |why: &str| {
            let destination = shorten(&edit.target.destination, 200);
            Status::invalid_argument(format!("cannot mount {destination}: {why}"))
        };
        let mount = container.mount(&edit.target);
        let mount = mount.ok_or_else(|| refusal("the runtime has left that mount out"))?;
        let sub_path = resolve(&edit.sub_path, container).map_err(refusal)?;
        let source = sub_path.map(|it| format!("{}/{it}", edit.root));

        let volume = volumes.entry(edit.root.as_str()).or_default();
        volume.mounts += 1;
        volume.sub_paths.extend(source.clone());
        sources.insert(Path::new(&mount.destination), (&edit.root, source));
    }
    if sources.is_empty() {
        return Ok(None);
    }

    let change = |mut mount: agent::Mount| {
        let (root, part) = sources.get(Path::new(&mount.destination))?;
        // With no mounts below it, so that `stays_inside` can count.
        let bind = if part.is_some() { "bind" } else { "rbind" };
        mount.options.retain(|option| !matches!(option.as_str(), "bind" | "rbind"));
        mount.options.insert(0, bind.to_owned());
        let source = part.as_ref().unwrap_or(root).clone();
        // Under the type `bind` the agent empties the file that a mount covers. Under any other it
        // goes by the options.
        let covers_itself = Path::new(&mount.destination).ancestors().skip(1).any(|above| {
            let outer = sources.get(above);
            let rest = Path::new(&mount.destination).strip_prefix(above).ok();
            outer.zip(rest).is_some_and(|((root, part), rest)| {
                Path::new(part.as_ref().unwrap_or(root)).join(rest) == Path::new(&source)
            })
        });
        let r#type = if covers_itself { "rbind" } else { "bind" }.to_owned();
        Some(agent::Mount { source, r#type, ..mount })
    };
    let create = create.rewritten(|body| rewrite::mounts(body, change))?;
    Ok(Some(Edited { create, check: check(container, &volumes) }))
}

/// One container's use of a volume.
#[derive(Default)]
struct Volume {
    mounts: usize,
    sub_paths: Vec<String>,
}

/// The path below the volume, or `None` for the volume itself.
fn resolve(sub_path: &SubPath, container: &Container) -> Result<Option<String>, &'static str> {
    let path = match sub_path {
        SubPath::Whole => return Ok(None),
        SubPath::Literal(path) => path.clone(),
        SubPath::Expression(expression) => expand(expression, container)?,
    };
    let is_plain = |part: Component<'_>| matches!(part, Component::Normal(_) | Component::CurDir);
    match Path::new(&path).components().all(is_plain) {
        true => Ok(Some(path)),
        false => Err("its subPath must be relative, and have no `..`"),
    }
}

/// As Kubernetes does: `$(NAME)` is a variable, `$$` is a `$`, and any other `$` is itself.
fn expand(mut rest: &str, container: &Container) -> Result<String, &'static str> {
    let mut path = String::new();
    while let Some((text, after)) = rest.split_once('$') {
        let variable = after.strip_prefix('(').and_then(|it| it.split_once(')'));
        let value;
        (value, rest) = match variable {
            Some((name, after)) => (container.variable(name), after),
            None => (Some("$"), after.strip_prefix('$').unwrap_or(after)),
        };
        path.extend([text, value.ok_or("its subPathExpr names a variable that is not set")?]);
        if path.len() > MAX_PATH {
            return Err("its subPathExpr is too long for a path");
        }
    }
    Ok(path + rest)
}

fn check(container: &Container, volumes: &BTreeMap<&str, Volume>) -> Option<Step> {
    let mut calls = String::new();
    for (root, volume) in volumes.iter().filter(|(_, it)| !it.sub_paths.is_empty()) {
        let root = quote(root);
        calls += &format!("stays_inside {root} {}\n", volume.mounts);
        for path in &volume.sub_paths {
            calls += &format!("open_if_new {root} {}\n", quote(path));
        }
    }
    let rootfs = quote(&format!("/run/kata-containers/{}/rootfs", container.id));
    let script = format!("rootfs={rootfs}\n{}{calls}", include_str!("sub_paths.sh"));
    (!calls.is_empty()).then(|| Step::new(StepName::SubPaths, script))
}
