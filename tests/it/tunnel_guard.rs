//! Who can send into a tunnel. Every packet here has the right VNI.

mod packets;

use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};

use netlink_packet_netfilter::nftables::*;
use netlink_packet_netfilter::none::ControlMessage::{BatchBegin, BatchEnd};
use nix::sys::socket::{setsockopt, sockopt};
use rtnetlink::LinkVxlan;
use rtnetlink::packet_core::{NLM_F_CREATE, NLM_F_DUMP};
use serde_json::json;

use self::packets::{Tunnel, vxlan};
use crate::rig::{self, Agent, Pod, Sim, eventually};

const PORT: u16 = 4789;

enum Sender<'a> {
    Node,
    Vm(&'a str),
    Pod(&'a Pod),
    /// A pod that gives another address as its own.
    Forger(&'a Pod, Ipv4Addr),
    /// A pod that sends the datagram behind one with a CNI's VNI, as one packet.
    Bundler(&'a Pod),
}

impl Sender<'_> {
    async fn send(&self, sim: &Sim, bytes: &[u8], to: Ipv4Addr) {
        let to = SocketAddrV4::new(to, PORT);
        let open = || UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).unwrap();
        match *self {
            Self::Node => open().send_to(bytes, to),
            Self::Vm(name) => {
                sim.post(&format!("/guests/{name}/send"), json!({"to": to, "bytes": bytes})).await;
                return;
            }
            Self::Pod(pod) => pod.inside(open).send_to(bytes, to),
            Self::Forger(pod, address) => {
                let open =
                    || socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::DGRAM, None);
                let socket = pod.inside(open).unwrap();
                socket.set_ip_transparent_v4(true).unwrap();
                socket.bind(&SocketAddrV4::new(address, 0).into()).unwrap();
                socket.send_to(bytes, &to.into())
            }
            Self::Bundler(pod) => {
                let socket = pod.inside(open);
                setsockopt(&socket, sockopt::UdpGsoSegment, &(bytes.len() as i32)).unwrap();
                socket.send_to(&[&vxlan(42, &bytes[8..]), bytes].concat(), to)
            }
        }
        .unwrap();
    }
}

fn commit(messages: Vec<NfTablesMessage>) {
    let messages = messages.into_iter().map(Into::into);
    let batch = [BatchBegin.into()].into_iter().chain(messages).chain([BatchEnd.into()]);
    rig::netfilter(batch.collect(), NLM_F_CREATE);
}

/// `nft flush ruleset`.
fn flush_ruleset() {
    commit(vec![NfTablesMessage::DeleteTable(TableMessage { attributes: Vec::new() })]);
}

/// Gives all that pods send out of the node the node's address.
fn masquerade() {
    let (table, chain) = (|| "nat".to_owned(), || "postrouting".to_owned());
    let hook = Hook::Number(HookNumber::Inet(InetHookNumber::PostRouting));
    let attributes = vec![
        ChainAttribute::Table(table()),
        ChainAttribute::Name(chain()),
        ChainAttribute::Type("nat".into()),
        ChainAttribute::Hook(vec![hook, Hook::Priority(100)]),
    ];
    let masq = ListAttribute::Element(vec![ExpressionAttribute::Name("masq".into())]);
    let source = Expressions::Payload(vec![
        Payload::DestinationRegister(Register::Reg1),
        Payload::Base(nix::libc::NFT_PAYLOAD_NETWORK_HEADER.cast_unsigned()),
        Payload::Offset(12),
        Payload::Len(2),
    ]);
    let is_a_pods = Expressions::Cmp(vec![
        Cmp::SourceRegister(Register::Reg1),
        Cmp::Op(Operator::Equal),
        Cmp::Data(DataAttribute::Value(vec![10, 244])),
    ]);
    let expressions = RuleAttribute::Expressions(vec![source.into(), is_a_pods.into(), masq]);
    let rule = vec![RuleAttribute::Table(table()), RuleAttribute::Chain(chain()), expressions];
    commit(vec![
        NfTablesMessage::NewTable(TableMessage { attributes: vec![TableAttribute::Name(table())] }),
        NfTablesMessage::NewChain(ChainMessage { attributes }),
        NfTablesMessage::NewRule(RuleMessage { attributes: rule }),
    ]);
}

/// The guard's rules, as the kernel lists them.
fn guard_rules() -> Vec<u8> {
    let attributes = vec![RuleAttribute::Table("peerpod-guard".into())];
    let request = NfTablesMessage::GetRule(RuleMessage { attributes });
    rig::netfilter(vec![request.into()], NLM_F_DUMP).recv_from_full().unwrap().0
}

fn has(rules: &[u8], part: &[u8]) -> bool {
    rules.windows(part.len()).any(|window| window == part)
}

/// A peer pod whose guest has no rule of its own yet, another, and an ordinary pod.
struct Node {
    sim: Sim,
    web: Pod,
    tunnel: Tunnel,
    other_vm: String,
    ordinary: Pod,
    other: Pod,
    _agents: (Agent, Agent),
}

impl Node {
    async fn new(sim: &Sim) -> Self {
        let (web, other) = (sim.pod("web").await, sim.pod("other").await);
        let _agents = tokio::join!(web.run(), other.run());
        let (vm, other_vm) = (web.vm().await.name, other.vm().await.name);
        let tunnel = Tunnel::of(sim, &web, &vm).await;
        Self {
            sim: sim.clone(),
            web,
            tunnel,
            other_vm,
            ordinary: sim.pod("plain").await,
            other,
            _agents,
        }
    }

    /// The ways in that are open, of those that the node's rules are to close.
    async fn ways_in(&self) -> Vec<&'static str> {
        let Self { sim, tunnel, ordinary, .. } = self;
        let mut open = Vec::new();
        for (way, sender) in [
            ("another VM, as the pod", Sender::Vm(&self.other_vm)),
            ("a pod, as the pod", Sender::Pod(ordinary)),
            ("a pod with the VM's address, as the pod", Sender::Forger(ordinary, tunnel.vm)),
            ("a pod's bundle, as the pod", Sender::Bundler(ordinary)),
        ] {
            open.extend(tunnel.can_speak_as_pod(sim, &sender).await.then_some(way));
        }
        for (way, sender) in [
            ("a pod, into the pod", Sender::Pod(ordinary)),
            ("a pod's bundle, into the pod", Sender::Bundler(ordinary)),
        ] {
            open.extend(tunnel.can_reach_pod(sim, &sender).await.then_some(way));
        }
        open
    }
}

const NONE: [&str; 0] = [];

#[test]
fn only_the_other_end_gets_in_with_a_daemon_without_one_and_after_an_upgrade() {
    rig::run(async |sim| {
        let _relay = sim.start_relay().await;
        let serve = sim.serve().with_relay();
        let mut daemon = serve.start().await;
        let node = Node::new(&sim).await;
        masquerade();
        assert_eq!(node.ways_in().await, NONE);

        daemon.kill().await;
        assert_eq!(node.ways_in().await, NONE);

        // As a release with no guard leaves the node.
        flush_ruleset();
        masquerade();
        assert_eq!(node.ways_in().await.len(), 6);
        let _daemon = serve.start().await;
        assert_eq!(node.ways_in().await, NONE);
        node.web.assert_reachable().await;
    });
}

#[test]
fn rules_that_are_flushed_come_back_and_a_stopped_pods_go() {
    rig::run(async |sim| {
        let daemon = sim.serve().start().await;
        let node = Node::new(&sim).await;
        let chain = format!("tunnel-{PORT}-{}", node.tunnel.vni);
        let flush_table = || {
            let attributes = vec![RuleAttribute::Table("peerpod-guard".into())];
            commit(vec![NfTablesMessage::DeleteRule(RuleMessage { attributes })]);
        };
        assert!(!daemon.log().contains("restoring"));
        for flush in [flush_ruleset, flush_table] {
            flush();
            eventually("the rules are back", async || has(&guard_rules(), chain.as_bytes())).await;
            assert_eq!(node.ways_in().await, NONE);
        }

        tokio::try_join!(node.web.stop(), node.other.stop()).unwrap();
        sim.assert_nothing_left().await;
        let rules = guard_rules();
        assert!(!has(&rules, b"tunnel") && !has(&rules, b"input"), "{}", rules.escape_ascii());
    });
}

#[test]
fn a_vm_of_another_node_is_out_of_reach_of_this_nodes_pods() {
    rig::run(async |sim| {
        let _relay = sim.start_relay().await;
        let mut daemon = sim.serve().with_relay().start().await;
        let node = Node::new(&sim).await;
        daemon.kill().await;
        // A daemon that finds no tunnel knows only the subnet.
        let _pods = std::fs::File::open(&node.web.netns).unwrap();
        node.web.remove_netns().await;
        let _daemon = sim.serve().node("other").start().await;
        assert!(!has(&guard_rules(), node.tunnel.vni.to_string().as_bytes()));

        masquerade();
        assert!(!node.tunnel.can_reach_pod(&sim, &Sender::Bundler(&node.ordinary)).await);
    });
}

#[test]
fn a_cnis_own_vxlan_on_our_port_and_a_pods_fragments_pass() {
    rig::run(async |sim| {
        let _daemon = sim.serve().start().await;
        let node = Node::new(&sim).await;
        let link = LinkVxlan::new("cni", 42).port(PORT).address(node.tunnel.gateway_mac.to_vec());
        rig::netlink().link().add(link.up().build()).execute().await.unwrap();
        let cni = Tunnel { vni: 42, ..node.tunnel.clone() };
        assert!(cni.can_speak_as_pod(&sim, &Sender::Vm(&node.other_vm)).await);

        let large = Tunnel { padding: 1450, ..node.tunnel.clone() };
        assert!(large.can_speak_as_pod(&sim, &Sender::Vm(&large.vm_name)).await);
        assert!(!large.can_speak_as_pod(&sim, &Sender::Vm(&node.other_vm)).await);
        assert!(!large.can_reach_pod(&sim, &Sender::Pod(&node.ordinary)).await);
    });
}

#[test]
fn a_node_that_cannot_install_the_rules_is_unhealthy_and_buys_no_vm() {
    rig::run(async |sim| {
        // Only the socket that made such a table may change it, and it goes when that closes.
        let attributes = vec![
            TableAttribute::Name("peerpod-guard".into()),
            TableAttribute::Flags(TableFlags::Owner),
        ];
        let table = NfTablesMessage::NewTable(TableMessage { attributes }).into();
        let owner = rig::netfilter(vec![BatchBegin.into(), table, BatchEnd.into()], NLM_F_CREATE);
        let daemon = sim.serve().start().await;
        daemon.wait_for_log("this node cannot start pods: cannot install the nftables rules").await;
        assert_eq!(daemon.probe("/readyz").await, Some(503));
        assert!(sim.pod("web").await.try_run().await.is_err());
        assert!(sim.requests("vm.put").await.is_empty());

        drop(owner);
        eventually("it is ready", async || daemon.probe("/readyz").await == Some(200)).await;
    });
}

#[test]
fn once_it_is_set_up_a_guest_takes_packets_from_its_node_alone() {
    rig::run_each(&[0, 1], async |sim, &warm_vms| {
        let mut daemon = sim.serve().env("WARM_VMS", warm_vms).start().await;
        daemon.wait_for_pool(warm_vms).await;
        let (web, other) = (sim.pod("web").await, sim.pod("other").await);
        let (_agent, vm) = web.run_with_pause().await;
        let (_other_agent, other_vm) = other.run_with_pause().await;
        let (tunnel, ordinary) = (Tunnel::of(&sim, &web, &vm).await, sim.pod("plain").await);
        assert_eq!(daemon.metrics().await.sum("peerpod_warm_hits_total", &[]) > 0.0, warm_vms > 0);
        assert!(!tunnel.can_reach_pod(&sim, &Sender::Vm(&other_vm)).await);

        // As from a node that runs no daemon.
        daemon.kill().await;
        flush_ruleset();
        assert!(!tunnel.can_reach_pod(&sim, &Sender::Pod(&ordinary)).await);
    });
}
