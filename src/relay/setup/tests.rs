//! The editor against a scripted agent, on a paused clock.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use tokio::time::Instant;
use tonic::Code;

use super::*;
use crate::pod::{DiskMount, Item, MountTarget, NestedVolume, Step, StepName, SubPath};
use crate::proto::agent::{self, CopyFileRequest, CreateContainerRequest, Mount, Spec};
use crate::relay::attachment::Culprit;
use crate::relay::calls::{AGENT, Caller};
use crate::ttrpc::{self, Frame, Kind, Request};

/// `None` is silence.
type Reply = Option<Result<Bytes, Status>>;
const OK: Reply = Some(Ok(Bytes::new()));

struct Bench {
    editor: Editor,
    errands: Errands,
    sent: Vec<Call>,
}

impl Bench {
    fn new(setup: Setup) -> Self {
        Self { editor: Editor::new(setup), errands: Errands::default(), sent: Vec::new() }
    }

    fn with_steps(names: &[StepName]) -> Self {
        let steps = names.iter().map(|name| Step::new(*name, "true")).collect();
        Self::new(Setup { steps, ..Setup::default() })
    }

    /// What the shim is told.
    async fn call(
        &mut self,
        method: &str,
        message: impl Message,
        guest: impl Fn(&Call) -> Reply,
    ) -> Result<Bytes, Status> {
        let (service, payload) = (AGENT.into(), message.encode_to_vec().into());
        let request = Request { service, method: method.into(), payload, timeout_nano: 0 };
        let frame = Frame::new(1, Kind::Request, request.encode_to_vec().into())?;
        let call = Call::admit(Caller { shim: 1, stream: 1 }, frame)?;
        self.sent.clear();
        if let Some(call) = self.editor.edit(call, &mut self.errands)? {
            self.sent.push(call);
            return Ok(Bytes::new());
        }
        let outcome = poll_fn(|cx| {
            if let Poll::Ready((_, outcome)) = self.errands.poll(cx) {
                return Poll::Ready(outcome);
            }
            for call in self.errands.take_calls() {
                if let Some(reply) = guest(&call) {
                    self.errands.deliver(ttrpc::response(call.caller.stream, reply));
                }
                self.sent.push(call);
            }
            Poll::Pending
        });
        match outcome.await {
            Outcome::Answer(answer) => answer,
            Outcome::EndSandbox(status) => Err(status),
        }
    }

    async fn create(
        &mut self,
        request: CreateContainerRequest,
        guest: impl Fn(&Call) -> Reply,
    ) -> Result<Bytes, Status> {
        self.call("CreateContainer", request, guest).await
    }

    /// Each file that reaches the guest, with its content.
    async fn copy(&mut self, path: &str, data: &str) -> Vec<(String, String)> {
        let file = CopyFileRequest { path: path.into(), data: data.into(), ..Default::default() };
        self.call("CopyFile", file, |_| OK).await.unwrap();
        let files = self.sent.iter().map(|call| call.decode::<CopyFileRequest>().unwrap());
        files.map(|file| (file.path, String::from_utf8(file.data).unwrap())).collect()
    }

    fn created(&self) -> CreateContainerRequest {
        self.sent.iter().find(|it| it.method == Method::CreateContainer).unwrap().decode().unwrap()
    }

    fn culprit(&self) -> Option<Culprit> {
        match *self.editor.state().borrow() {
            Some(SetupState::Failed { culprit, .. }) => Some(culprit),
            _ => None,
        }
    }
}

fn container(name: &str, destinations: &[&str]) -> CreateContainerRequest {
    let mount = |destination: &&str| Mount {
        destination: destination.to_string(),
        source: format!("/copy{destination}"),
        r#type: "local".into(),
        options: vec!["rbind".into(), "ro".into()],
    };
    let env = ["POD=web", "UP=..", "POD_IP=1"].map(String::from).into();
    let spec = Spec {
        mounts: destinations.iter().map(mount).collect(),
        annotations: [("io.kubernetes.cri.container-name".into(), name.into())].into(),
        process: Some(Process { env, no_new_privileges: name == "confined" }),
        hooks: None,
    };
    let (driver, source) = ("image_guest_pull".into(), name.into());
    let storages = vec![agent::Storage { driver, source, ..Default::default() }];
    CreateContainerRequest { container_id: name.into(), storages, oci: Some(spec) }
}

fn pause() -> CreateContainerRequest {
    container("pause", &[])
}

fn target(destination: &str) -> MountTarget {
    MountTarget { container: "app".into(), destination: destination.into() }
}

fn editing(sub_path: SubPath) -> Bench {
    let edit = MountEdit { target: target("data/"), root: "/v".into(), sub_path };
    Bench::new(Setup { mounts: vec![edit], ..Setup::default() })
}

fn copies_to(call: &Call, end: &str) -> bool {
    call.method == Method::CopyFile && call.decode::<CopyFileRequest>().unwrap().path.ends_with(end)
}

fn has_hook(call: &Call) -> bool {
    call.method == Method::CreateContainer
        && call.decode::<CreateContainerRequest>().unwrap().oci.unwrap().hooks.is_some()
}

/// A guest whose hook has stopped in its first step. `cause` answers the read.
fn stopped(cause: Reply) -> impl Fn(&Call) -> Reply {
    move |call| match call.method {
        Method::Other => cause.clone(),
        _ if copies_to(call, "script/absent") || copies_to(call, "awaited-0/absent") => {
            Some(Err(Status::internal("not a directory")))
        }
        _ => OK,
    }
}

#[tokio::test(start_paused = true)]
async fn a_guest_that_falls_silent_at_any_call_fails_within_the_limits() {
    for silent in 1..=3 {
        let (mut bench, began) = (Bench::with_steps(&[StepName::Network]), Instant::now());
        let guest = |call: &Call| OK.filter(|_| call.caller.stream != silent);
        let status = bench.create(pause(), guest).await.unwrap_err();
        assert_eq!(status.code(), Code::DeadlineExceeded);
        assert_eq!(began.elapsed(), Duration::from_secs(20));
        assert_eq!(bench.culprit(), Some(Culprit::Other));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_has_expired_during_its_errand_is_not_sent() {
    let frame = Frame::new(1, Kind::Request, Bytes::new()).unwrap();
    let call = Call::admit(Caller { shim: 1, stream: 1 }, frame).unwrap();
    let late = Call { deadline: Some(Instant::now()), ..call };
    let status = crate::relay::errands::Agent::default().pass(late).await.unwrap_err();
    assert_eq!(status.code(), Code::DeadlineExceeded);
}

#[tokio::test(start_paused = true)]
async fn a_failure_names_its_step_and_the_cause_and_no_container_follows() {
    let data = b"no room\n\x1b[2J".to_vec();
    let said = Some(Ok(agent::ReadStreamResponse { data }.encode_to_vec().into()));
    for (cause, words) in [(said, "no room [2J"), (None, "the hook took over 20s"), (OK, "hides")] {
        let mut bench = Bench::with_steps(&[StepName::PullSecrets, StepName::SubPaths]);
        let status = bench.create(pause(), stopped(cause)).await.unwrap_err();
        assert!(status.message().contains("the step \"pull secrets\" failed: "), "{status}");
        assert!(status.message().contains(words), "{status}");
        assert!(bench.create(container("app", &[]), |_| OK).await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_is_blamed_only_for_what_the_set_up_has_added() {
    type Refuses = fn(&Call) -> bool;
    let cases: [(Refuses, _, _); 4] = [
        (has_hook, false, Culprit::BootPolicy),
        (has_hook, true, Culprit::SetPolicy),
        (|call| call.method == Method::CopyFile, false, Culprit::BootPolicy),
        (|call| call.method == Method::CreateContainer, false, Culprit::Other),
    ];
    for (refuses, sets_policy, culprit) in cases {
        let mut bench = Bench::with_steps(&[StepName::SubPaths]);
        if sets_policy {
            bench.call("SetPolicy", (), |_| OK).await.unwrap();
        }
        let refusal = Some(Err(Status::permission_denied("blocked by policy")));
        let guest = |call: &Call| if refuses(call) { refusal.clone() } else { OK };
        bench.create(pause(), guest).await.unwrap_err();
        assert_eq!(bench.culprit(), Some(culprit));
    }
}

#[tokio::test]
async fn a_sub_path_is_expanded_as_in_kubernetes_and_cannot_climb() {
    for (expression, source) in [
        ("logs/$(POD)", Some("/v/logs/web")),
        ("$$(POD)-$x-$(-$", Some("/v/$(POD)-$x-$(-$")),
        ("$(UP)/etc", None),
        ("/$(POD)", None),
        ("$(MISSING)", None),
        (&"$(POD)".repeat(2000), None),
    ] {
        let mut bench = editing(SubPath::Expression(expression.into()));
        let outcome = bench.create(container("app", &["/data"]), |_| OK).await;
        let found = outcome.ok().map(|_| bench.created().oci.unwrap().mounts.remove(0).source);
        assert_eq!(found.as_deref(), source, "{expression:.20}");
    }
}

#[tokio::test]
async fn only_the_named_mount_changes() {
    let edit = |destination, sub_path| MountEdit {
        target: target(destination),
        root: "/v".into(),
        sub_path,
    };
    let mounts = vec![edit("/a", SubPath::Whole), edit("/b", SubPath::Literal("b".into()))];
    let mut bench = Bench::new(Setup { mounts, ..Setup::default() });
    let other = container("other", &["/a", "/b"]);
    bench.create(other.clone(), |_| OK).await.unwrap();
    assert_eq!(bench.created(), other);

    bench.create(container("app", &["/a", "/b", "/c"]), |_| OK).await.unwrap();
    let oci = bench.created().oci;
    let describe = |it: Mount| format!("{} {} {}", it.source, it.r#type, it.options.join(","));
    assert_eq!(
        Vec::from_iter(oci.unwrap().mounts.into_iter().map(describe)),
        ["/v bind rbind,ro", "/v/b bind bind,ro", "/copy/c local rbind,ro"]
    );
    bench.create(container("app", &["/a"]), |_| OK).await.unwrap_err();
    assert!(bench.sent.is_empty());
}

#[tokio::test]
async fn a_file_that_is_mounted_over_itself_is_not_emptied() {
    let part = |destination, sub_path| MountEdit {
        target: target(destination),
        root: "/v".into(),
        sub_path,
    };
    let file = || SubPath::Literal("a/file".into());
    let mounts =
        vec![part("/data", SubPath::Whole), part("/data/a/file", file()), part("/data/b", file())];
    let mut bench = Bench::new(Setup { mounts, ..Setup::default() });
    bench.create(container("app", &["/data/", "/data/a/file", "/data/b"]), |_| OK).await.unwrap();
    let types = bench.created().oci.unwrap().mounts.into_iter().map(|it| it.r#type);
    assert_eq!(Vec::from_iter(types), ["bind", "rbind", "bind"]);
}

#[tokio::test(start_paused = true)]
async fn a_container_whose_sub_path_fails_its_check_is_removed() {
    let mut bench = editing(SubPath::Literal("link".into()));
    bench.create(container("app", &["/data"]), stopped(None)).await.unwrap_err();
    assert_eq!(bench.sent.last().unwrap().method, Method::RemoveContainer);
    bench.create(container("app", &["/data"]), |_| OK).await.unwrap();
}

fn with_a_disk() -> Bench {
    let disks = vec![DiskMount { node_path: "/copy/direct".into(), root: "/v".into() }];
    Bench::new(Setup { steps: vec![Step::new(StepName::Disks, "true")], disks, ..Setup::default() })
}

#[tokio::test]
async fn a_container_that_is_in_no_plan_gets_its_disk_or_fails() {
    let mut bench = with_a_disk();
    bench.create(pause(), |_| OK).await.unwrap();
    bench.copy("/copy/ours/.peerpod-disk", "/copy/direct").await;
    bench.copy("/copy/other/file", "/copy/direct").await;
    bench.create(container("debugger", &["/direct", "/ours", "/other"]), |_| OK).await.unwrap();
    let sources = bench.created().oci.unwrap().mounts.into_iter().map(|it| it.source);
    assert_eq!(Vec::from_iter(sources), ["/v", "/v", "/copy/other"]);

    let mut without_disks = Bench::new(Setup::default());
    without_disks.copy("/copy/ours/.peerpod-disk", "/copy/direct").await;
    let refusal = without_disks.create(container("app", &["/ours"]), |_| OK).await.unwrap_err();
    assert!(refusal.message().contains("/ours: its disk is not attached"), "{refusal}");
    assert!(without_disks.sent.is_empty());
}

#[tokio::test]
async fn each_containers_end_flushes_the_disks_and_only_the_firsts_closes_them() {
    let mut bench = with_a_disk();
    for (request, closes) in [(pause(), true), (container("app", &["/direct"]), false)] {
        bench.create(request, |_| OK).await.unwrap();
        let hooks = bench.created().oci.unwrap().hooks.unwrap();
        assert_eq!(hooks.poststart, hooks.poststop);
        let script = &hooks.poststop[0].args[2];
        assert!(script.contains("in '/v'; do sync -f"), "{script}");
        assert_eq!(script.contains("remount,ro"), closes);
    }
}

#[tokio::test]
async fn an_update_puts_files_back_in_their_directories_and_erases_the_old_version() {
    let items = [("a/b/token", false), ("maybe/key", true)];
    let items = items.map(|(path, is_optional)| Item { path: path.into(), is_optional }).into();
    let nested_volumes = vec![NestedVolume { targets: vec![target("/v")], items }];
    let mut bench = Bench::new(Setup { nested_volumes, ..Setup::default() });
    let files = |all: &[(&str, &str)]| {
        Vec::from_iter(all.iter().map(|(path, data)| (format!("/copy/{path}"), data.to_string())))
    };
    assert_eq!(bench.copy("/copy/v/..data", "..21").await, files(&[("v/..data", "..21")]));
    bench.create(container("app", &["/v", "/w"]), |_| OK).await.unwrap();

    for (path, data, arrives) in [
        ("v/..22/token", "x", &[("v/..22/a/b/token", "x")][..]),
        ("v/..22/key", "x", &[("v/..22/maybe/key", "x"), ("v/maybe", "..data/maybe")]),
        ("w/..22/token", "x", &[("w/..22/token", "x")]),
        ("v/..data", "..22", &[("v/..data", "..22"), ("v/..21", "")]),
        // The shim repeats an update when two come at once.
        ("v/..data", "..22", &[("v/..data", "..22")]),
    ] {
        assert_eq!(bench.copy(&format!("/copy/{path}"), data).await, files(arrives));
    }
}

#[tokio::test]
async fn an_exec_is_confined_as_its_container_is() {
    let mut bench = Bench::new(Setup { confines_execs: true, ..Setup::default() });
    for name in ["confined", "free"] {
        bench.create(container(name, &[]), |_| OK).await.unwrap();
        let process = Some(Process { env: vec!["A=b".into()], no_new_privileges: false });
        let exec = ExecProcessRequest { container_id: name.into(), process };
        bench.call("ExecProcess", exec, |_| OK).await.unwrap();
        let process = bench.sent[0].decode::<ExecProcessRequest>().unwrap().process.unwrap();
        assert_eq!((process.no_new_privileges, process.env.len()), (name == "confined", 1));
    }
}

#[tokio::test]
async fn a_pull_that_lacks_a_login_says_how_to_make_one() {
    let mut bench = Bench::new(Setup::default());
    for (said, has_advice) in [("pull: Not authorized: url x", true), ("manifest unknown", false)] {
        let failed = bench.create(container("app", &[]), |_| Some(Err(Status::internal(said))));
        let status = failed.await.unwrap_err();
        assert!(status.message().ends_with(said));
        assert_eq!(status.message().contains("--attach-acr"), has_advice);
    }
}
