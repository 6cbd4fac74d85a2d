//! Networks as other CNIs make them: each works, or its pod is refused first.

use std::net::{IpAddr, Ipv4Addr};

use futures_util::{StreamExt, TryStreamExt};
use rtnetlink::packet_core::{NLM_F_ACK, NLM_F_CREATE, NLM_F_REQUEST, NetlinkMessage};
use rtnetlink::packet_route::RouteNetlinkMessage;
use rtnetlink::packet_route::address::AddressScope;
use rtnetlink::packet_route::route::{RouteAttribute, RouteMetric, RouteType};
use rtnetlink::packet_route::rule::{RuleAction, RuleAttribute, RulePortRange};
use rtnetlink::packet_route::tc::{TcAttribute, TcHandle, TcMessage};
use rtnetlink::{Handle, LinkUnspec, LinkVeth, LinkVxlan, RouteMessageBuilder};

use crate::rig::{
    self, Code, Daemon, Kubernetes, Pod, Shape, Sim, assert_contains, link_index, netlink,
};

const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 244, 0, 1);
const WARNING: &str = "PeerPodWarning";

async fn serve(sim: &Sim) -> (Kubernetes, Daemon) {
    let cluster = Kubernetes::start().await;
    let daemon = sim.serve().env("KUBECONFIG", &cluster.kubeconfig).start().await;
    (cluster, daemon)
}

async fn add_address(netlink: &Handle, link: &str, address: &str, prefix: u8) {
    let (link, address): (_, IpAddr) = (link_index(netlink, link).await, address.parse().unwrap());
    netlink.address().add(link, address, prefix).execute().await.unwrap();
}

async fn add_ipv6(pod: &Pod, address: &str) {
    pod.inside(|| std::fs::write("/proc/sys/net/ipv6/conf/all/disable_ipv6", "0")).unwrap();
    add_address(&pod.netlink(), "eth0", address, 64).await;
}

async fn add_network(netlink: &Handle, name: &str) {
    netlink.link().add(LinkVeth::new(name, "far").up().build()).execute().await.unwrap();
    netlink.link().set(LinkUnspec::new_with_name("far").up().build()).execute().await.unwrap();
    add_address(netlink, name, "198.51.100.2", 24).await;
}

fn route() -> RouteMessageBuilder<Ipv4Addr> {
    RouteMessageBuilder::<Ipv4Addr>::new()
}

async fn add_blackhole(inside: &Handle) {
    let hole = route().destination_prefix([10, 9, 0, 0].into(), 16).kind(RouteType::BlackHole);
    inside.route().add(hole.build()).execute().await.unwrap();
}

/// As `ip xfrm policy add dir out action block` does.
fn add_blocking_ipsec_policy() {
    const NEW_POLICY: u16 = 0x13;
    let mut request = [0; 16 + 168];
    let mut message = rtnetlink::packet_core::NetlinkBuffer::new(&mut request);
    message.set_length(16 + 168);
    message.set_message_type(NEW_POLICY);
    message.set_flags(NLM_F_REQUEST);
    let policy = message.payload_mut();
    policy[40..42].copy_from_slice(&(nix::libc::AF_INET as u16).to_ne_bytes());
    policy[160..162].copy_from_slice(&[1, 1]);
    let socket = rtnetlink::sys::Socket::new(rtnetlink::sys::protocols::NETLINK_XFRM).unwrap();
    socket.send(&request, 0).unwrap();
}

#[test]
fn what_the_pod_would_run_past_is_refused_and_named() {
    let cases = [
        ("SecondNetwork", "net1 (198.51.100.2)"),
        ("SecondNetwork", "eth0 (10.244.0.2)"),
        ("NetworkRules", "10.99.0.0/16 table 100"),
        ("NetworkRules", "10.99.0.0/16 prohibit"),
        ("NetworkRules", "10.9.0.0/16 (blackhole)"),
        ("NetworkRules", "an IPsec policy"),
        ("NetworkRules", "u32 at priority 7"),
    ];
    rig::run_each(&cases, async |sim, &(code, named)| {
        let (_daemon, pod) = (sim.serve().start().await, sim.pod("web").await);
        let inside = pod.netlink();
        let rule = || inside.rule().add().v4().destination_prefix([10, 99, 0, 0].into(), 16);
        match cases.iter().position(|case| case.1 == named).unwrap() {
            0 => add_network(&inside, "net1").await,
            1 => {
                add_network(&inside, "ovn-udn1").await;
                let default = route().gateway([198, 51, 100, 1].into()).build();
                inside.route().add(default).replace().execute().await.unwrap();
            }
            2 => rule().table_id(100).action(RuleAction::ToTable).execute().await.unwrap(),
            3 => rule().action(RuleAction::Prohibit).execute().await.unwrap(),
            4 => add_blackhole(&inside).await,
            5 => pod.inside(add_blocking_ipsec_policy),
            _ => add_filter(&inside, "clsact", 7, 0x0800).await,
        }
        let refusal = pod.create().await.unwrap_err();
        assert_contains(refusal.message(), &format!("{code}: "));
        assert_contains(refusal.message(), named);
    });
}

#[test]
fn a_rule_that_comes_later_draws_a_warning() {
    rig::run(async |sim| {
        let cluster = Kubernetes::start().await;
        let serve = sim.serve().env("KUBECONFIG", &cluster.kubeconfig);
        let (_daemon, pod) =
            (serve.env("SWEEP_INTERVAL", "200ms").start().await, sim.pod("web").await);
        let _agent = pod.run().await;
        add_blackhole(&pod.netlink()).await;
        cluster.event(WARNING, "10.9.0.0/16 (blackhole)").await;
        pod.assert_reachable().await;
    });
}

/// Adds a rule with nothing but that verdict to a new chain of that name.
fn add_nftables_rule(chain: &str, verdict: u32) {
    use netlink_packet_netfilter::nftables::*;
    use netlink_packet_netfilter::none::ControlMessage::{BatchBegin, BatchEnd};
    use rtnetlink::packet_core::DefaultNla;

    let attribute = |kind: u16, value: &[u8]| {
        let header = [(4 + value.len() as u16).to_ne_bytes(), kind.to_ne_bytes()].concat();
        [&header, value, &[0; 3][..value.len().wrapping_neg() % 4]].concat()
    };
    let verdict = attribute(2, &attribute(2, &attribute(1, &verdict.to_be_bytes())));
    let data = [attribute(1, &[0; 4]), verdict].concat();
    let immediate = attribute(1, &[attribute(1, b"immediate\0"), attribute(2, &data)].concat());

    let (table, chain) = (|| "filter".to_owned(), || chain.to_owned());
    let expressions = RuleAttribute::Other(DefaultNla::new(4, immediate));
    let rule = vec![RuleAttribute::Table(table()), RuleAttribute::Chain(chain()), expressions];
    let chain = vec![ChainAttribute::Table(table()), ChainAttribute::Name(chain())];
    let table = vec![TableAttribute::Name(table())];
    let batch = vec![
        BatchBegin.into(),
        NfTablesMessage::NewTable(TableMessage { attributes: table }).into(),
        NfTablesMessage::NewChain(ChainMessage { attributes: chain }).into(),
        NfTablesMessage::NewRule(RuleMessage { attributes: rule }).into(),
        BatchEnd.into(),
    ];
    rig::netfilter(batch, NLM_F_CREATE);
}

#[test]
fn only_a_firewall_rule_that_would_stop_a_packet_refuses_the_pod() {
    rig::run(async |sim| {
        let (_daemon, pod) = (sim.serve().start().await, sim.pod("web").await);
        pod.inside(|| {
            add_nftables_rule("ACCEPTS", 1);
            add_nftables_rule("DROPS", 0);
        });
        let refusal = pod.create().await.unwrap_err();
        assert_contains(refusal.message(), "as it is: nftables or iptables-nft filter DROPS;");
    });
}

#[test]
fn an_ordinary_pod_gets_no_warning() {
    rig::run_each(&[Shape::Bridge, Shape::PointToPoint, Shape::Neighbour], async |sim, &shape| {
        let ((cluster, daemon), pod) = (serve(&sim).await, sim.shaped_pod("web", shape).await);
        let idle = LinkVeth::new("idle0", "idle1").up().build();
        pod.netlink().link().add(idle).execute().await.unwrap();
        add_ipv6(&pod, "fe80::7").await;
        let _agent = pod.run().await;
        cluster.event("PeerPodVMReady", "ready").await;
        daemon.wait_for_log("the tunnel carries packets both ways").await;
        assert_eq!(cluster.events(WARNING), [""; 0]);
    });
}

#[test]
fn a_routes_mtu_reaches_the_vm() {
    let cases = [
        (RouteMetric::Mtu(1370), 1370),
        (RouteMetric::Mtu(8950), 1450),
        (RouteMetric::Advmss(1300), 1340),
    ];
    rig::run_each(&cases, async |sim, (metric, mtu)| {
        let (_daemon, pod) = (sim.serve().start().await, sim.pod("web").await);
        let mut default = route().gateway(GATEWAY).build();
        default.attributes.push(RouteAttribute::Metrics(vec![metric.clone()]));
        pod.netlink().route().add(default).replace().execute().await.unwrap();
        let _agent = pod.run().await;
        assert_eq!(pod.guest().await.apf()["pod-network"]["mtu"], *mtu);
    });
}

#[test]
fn a_link_that_the_vm_cannot_stand_in_for_is_refused_first() {
    rig::run_each(&["ARP off", "one MAC address at both ends"], async |sim, &why| {
        let _daemon = sim.serve().start().await;
        let pod = sim.shaped_pod("web", Shape::PointToPoint).await;
        let (eth0, mac) = (LinkUnspec::new_with_name("eth0"), vec![2, 0, 0, 0, 0, 7]);
        if why == "ARP off" {
            pod.netlink().link().set(eth0.arp(false).build()).execute().await.unwrap();
        } else {
            let peer = LinkUnspec::new_with_name("veth0").address(mac.clone());
            netlink().link().set(peer.build()).execute().await.unwrap();
            pod.netlink().link().set(eth0.address(mac).build()).execute().await.unwrap();
        }
        let refusal = pod.create().await.unwrap_err();
        assert_eq!(refusal.code(), Code::InvalidArgument);
        assert_contains(refusal.message(), why);
    });
}

#[test]
fn a_mac_address_of_zeros_is_refused_first() {
    rig::run(async |sim| {
        let (_daemon, pod) = (sim.serve().start().await, sim.pod("web").await);
        // No Ethernet link can be given one, but a bridge that loses its last port gets it.
        let inside = pod.netlink();
        inside.link().add(rtnetlink::LinkBridge::new("br0").up().build()).execute().await.unwrap();
        let bridge = link_index(&inside, "br0").await;
        let port = || LinkUnspec::new_with_name("eth0");
        inside.link().set(port().controller(bridge).build()).execute().await.unwrap();
        inside.link().set(port().nocontroller().build()).execute().await.unwrap();
        add_address(&inside, "br0", "198.51.100.2", 24).await;
        let default = route().output_interface(bridge).build();
        inside.route().add(default).replace().execute().await.unwrap();
        assert_contains(pod.create().await.unwrap_err().message(), "00:00:00:00:00:00");
    });
}

async fn add_qdisc(inside: &Handle, link: u32, kind: &str) {
    let mut qdisc = TcMessage::with_index(link.cast_signed());
    (qdisc.header.parent, qdisc.header.handle) = (TcHandle::INGRESS, 0xffff_0000.into());
    qdisc.attributes.push(TcAttribute::Kind(kind.into()));
    let mut request = NetlinkMessage::from(RouteNetlinkMessage::NewQueueDiscipline(qdisc));
    request.header.flags = NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE;
    inside.clone().request(request).unwrap().count().await;
}

/// A filter on `eth0` that sends one protocol's frames to `lo`.
async fn add_filter(inside: &Handle, qdisc: &str, priority: u16, protocol: u16) {
    let (eth0, lo) = (link_index(inside, "eth0").await, link_index(inside, "lo").await);
    add_qdisc(inside, eth0, qdisc).await;
    let filter = inside.traffic_filter(eth0.cast_signed()).add().ingress().priority(priority);
    filter.protocol(protocol.to_be()).redirect(lo).unwrap().execute().await.unwrap();
}

async fn priorities(inside: &Handle, link: u32) -> Vec<u32> {
    let filters = inside.traffic_filter(link.cast_signed()).get().ingress().execute();
    let mut found: Vec<_> = filters.map_ok(|it| it.header.info >> 16).try_collect().await.unwrap();
    found.dedup();
    found
}

#[test]
fn another_programs_qdisc_and_filter_are_kept() {
    let cases = [("clsact", 1, 2), ("clsact", 7, 1), ("ingress", 1, 2), ("ingress", 7, 1)];
    rig::run_each(&cases, async |sim, &(kind, theirs, ours)| {
        const LLDP: u16 = 0x88cc;
        let (_daemon, pod) = (sim.serve().start().await, sim.pod("web").await);
        let inside = pod.netlink();
        let eth0 = link_index(&inside, "eth0").await;
        add_filter(&inside, kind, theirs, LLDP).await;

        let _agent = pod.run().await;
        pod.assert_reachable().await;
        assert_eq!(
            priorities(&inside, eth0).await,
            [theirs.min(ours), theirs.max(ours)].map(u32::from)
        );
        pod.stop().await.unwrap();
        assert_eq!(priorities(&inside, eth0).await, [u32::from(theirs)]);
    });
}

#[test]
fn a_cnis_own_vxlan_device_on_our_port_refuses_the_pod_before_a_vm_is_bought() {
    rig::run(async |sim| {
        let _daemon = sim.serve().start().await;
        let cilium = LinkVxlan::new("cilium_vxlan", 0).collect_metadata(true).port(4789).up();
        netlink().link().add(cilium.build()).execute().await.unwrap();
        let refusal = sim.pod("web").await.try_run().await.err().unwrap();
        assert_eq!(refusal.code(), Code::FailedPrecondition);
        assert_contains(refusal.message(), "VXLAN_PORT");
        assert!(sim.requests("vm.put").await.is_empty());
    });
}

#[test]
fn the_tunnel_ends_at_the_nodes_routable_address() {
    rig::run(async |sim| {
        let eth0 = link_index(&netlink(), "eth0").await;
        let mut link_local = netlink().address().add(eth0, [169, 254, 7, 9].into(), 24);
        link_local.message_mut().header.scope = AddressScope::Link;
        link_local.execute().await.unwrap();
        let (_daemon, pod) = (sim.serve().start().await, sim.pod("web").await);
        let _agent = pod.run().await;
        assert_eq!(node_address(&pod).await, format!("{}/32", sim.node_ip));
        pod.assert_reachable().await;
    });
}

async fn node_address(pod: &Pod) -> serde_json::Value {
    pod.guest().await.apf()["pod-network"]["worker-node-ip"].take()
}

#[test]
fn a_tunnel_that_is_dead_in_either_direction_is_reported() {
    rig::run_each(&["to the VM", "from the VM"], async |sim, &blocked| {
        let cluster = Kubernetes::start().await;
        let mut serve = sim.serve().env("KUBECONFIG", &cluster.kubeconfig);
        if blocked == "to the VM" {
            let mut rule = netlink().rule().add().v4().action(RuleAction::Blackhole).priority(1);
            let port = RulePortRange { start: 4789, end: 4789 };
            rule.message_mut().attributes.push(RuleAttribute::DestinationPortRange(port));
            rule.execute().await.unwrap();
        } else {
            add_network(&netlink(), "wrong0").await;
            serve = serve.arg("--host-interface=wrong0");
        }
        let _daemon = serve.start().await;
        let _agent = sim.pod("web").await.run().await;
        let warning = cluster.event(WARNING, "network is dead").await;
        for cause in [":4789", "security group", "Calico", "--host-interface", "has not changed"] {
            assert_contains(&warning, cause);
        }
    });
}
