#!/bin/sh
# A node's init. It runs inside enclose.sh, and starts each service again when it ends.
set -eu

# As under systemd, so that kubelet's and containerd's mounts reach running containers.
mount --make-rshared /

# Kubelet insists on reading the kernel's log and on changing these settings. Both are the host's,
# so it gets plain files in their place.
touch /dev/kmsg
for setting in kernel/keys/root_maxbytes kernel/keys/root_maxkeys kernel/panic \
    kernel/panic_on_oops vm/overcommit_memory vm/panic_on_oom; do
    copy=$(mktemp)
    cat "/proc/sys/$setting" >"$copy"
    mount --bind "$copy" "/proc/sys/$setting"
done

# Pods ask for as much memory as a VM has, and use little of it.
sed 's/^MemTotal:.*/MemTotal: 268435456 kB/' /proc/meminfo >/tmp/meminfo
mount --bind /tmp/meminfo /proc/meminfo

# Kubelet holds a block volume open through a loop device. Guests get none of these.
mknod /dev/loop-control c 10 237
for number in $(seq 0 63); do
    mknod "/dev/loop$number" b 7 "$number"
done

mkdir -p /var/lib/kubelet/seccomp
echo '{"defaultAction": "SCMP_ACT_ALLOW"}' >/var/lib/kubelet/seccomp/allow.json

supervise() {
    name=$1
    while :; do
        "$@" >>"/run/node/$name.log" 2>&1 &
        echo $! >"/run/node/$name.pid"
        wait $! || sleep 0.5
    done
}

supervise containerd --config /run/node/containerd.toml &
supervise kubelet --config /run/node/kubelet.json --kubeconfig "$1" \
    --hostname-override "$2" --node-ip "$3" &
supervise kube-proxy --kubeconfig "$1" --hostname-override "$2" --bind-address "$3" \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 \
    --conntrack-tcp-timeout-close-wait 0 --oom-score-adj 0 &
supervise coredns -conf /run/node/Corefile &
wait
