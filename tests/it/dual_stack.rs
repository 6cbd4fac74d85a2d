//! A pod that has IPv6 too.

use std::io::ErrorKind;
use std::net::Ipv6Addr;

use rtnetlink::packet_route::address::AddressHeaderFlags;
use rtnetlink::packet_route::route::RouteType;
use rtnetlink::{Handle, LinkUnspec, RouteMessageBuilder};
use tokio::net::TcpSocket;

use crate::rig::{self, Condition, Pod, Shape, Sim, assert_contains, link_index, netlink};

const POD: Ipv6Addr = Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 2);
/// Only the pod's default route leads there.
const FAR: Ipv6Addr = Ipv6Addr::new(0xfd77, 0, 0, 0, 0, 0, 0, 1);
/// Nobody has it, so it takes the pod's neighbour entry.
const PHANTOM: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0x99);

fn enable_ipv6() {
    std::fs::write("/proc/sys/net/ipv6/conf/all/disable_ipv6", "0").unwrap();
}

async fn add_address(netlink: &Handle, link: u32, address: Ipv6Addr) {
    let mut request = netlink.address().add(link, address.into(), 128);
    request.message_mut().header.flags = AddressHeaderFlags::Nodad;
    request.execute().await.unwrap();
}

fn route() -> RouteMessageBuilder<Ipv6Addr> {
    RouteMessageBuilder::<Ipv6Addr>::new()
}

/// As Azure CNI makes it. It must be the node's first pod.
async fn dual_stack_pod(sim: &Sim) -> Pod {
    let pod = sim.shaped_pod("web", Shape::Neighbour).await;
    pod.inside(enable_ipv6);
    let (inside, node) = (pod.netlink(), netlink());
    let eth0 = link_index(&inside, "eth0").await;
    add_address(&inside, eth0, POD).await;
    let neighbour = inside.neighbours().add(eth0, PHANTOM.into());
    neighbour.link_layer_address(&[0xee; 6]).execute().await.unwrap();
    let default = route().gateway(PHANTOM).output_interface(eth0);
    inside.route().add(default.build()).execute().await.unwrap();

    enable_ipv6();
    let veth = link_index(&node, "veth0").await;
    add_address(&node, veth, FAR).await;
    let back = route().destination_prefix(POD, 128).output_interface(veth);
    node.route().add(back.build()).execute().await.unwrap();
    pod
}

#[test]
fn its_vm_answers_on_its_ipv6_address_cold_and_warm() {
    rig::run_each(&[0, 1], async |sim, &warm_vms| {
        let daemon = sim.serve().env("WARM_VMS", warm_vms).start().await;
        daemon.wait_for_pool(warm_vms).await;
        let pod = dual_stack_pod(&sim).await;
        let _running = pod.run_with_pause().await;
        assert_eq!(daemon.metrics().await.sum("peerpod_warm_hits_total", &[]), warm_vms as f64);

        // The namespace on the node gets no frame, so the refusal is the VM's.
        let socket = TcpSocket::new_v6().unwrap();
        socket.bind((FAR, 0).into()).unwrap();
        let refusal = socket.connect((POD, 81).into()).await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::ConnectionRefused);
        assert!(!daemon.log().contains("Ipv6: "));
    });
}

#[test]
fn what_its_vm_cannot_have_is_refused_first() {
    rig::run(async |sim| {
        let (_daemon, pod) = (sim.serve().start().await, dual_stack_pod(&sim).await);
        let narrow = LinkUnspec::new_with_name("eth0").mtu(1300).build();
        netlink().link().set(narrow).execute().await.unwrap();
        let hole = route().destination_prefix(FAR, 128).kind(RouteType::Prohibit);
        pod.netlink().route().add(hole.build()).execute().await.unwrap();
        let refusal = pod.create().await.unwrap_err();
        assert_contains(refusal.message(), "fd77::1/128 (prohibit)");
        assert_contains(refusal.message(), "its VM's MTU is 1250");
    });
}

#[test]
fn a_policy_that_refuses_hooks_costs_one_vm_and_then_refuses_the_pod_unless_that_is_allowed() {
    rig::run_each(&["", "Ipv6"], async |sim, &allowed| {
        sim.set_condition("", Condition::RefusesHooks).await;
        let _daemon = sim.serve().env("ALLOW_DIFFERENCES", allowed).start().await;
        let mut pod = dual_stack_pod(&sim).await;
        assert!(pod.create_pause(&pod.run().await).await.is_err());
        pod.stop().await.unwrap();
        sim.assert_nothing_left().await;

        let netns = pod.netns.clone();
        pod = sim.pod("web").await;
        pod.netns = netns;
        if allowed.is_empty() {
            let refusal = pod.create().await.unwrap_err();
            assert_contains(refusal.message(), "Ipv6: the pod's IPv6 address fd00::2");
        } else {
            pod.run_with_pause().await;
        }
    });
}
