#!/bin/sh
# Starts the real pod VM programs in the order in which the image's systemd units do.
# It runs inside enclose.sh, in a simulated VM.
set -eu

if [ $$ -eq 1 ] || [ ! -s /media/cidata/user-data ]; then
    # Without the file, process-user-data asks cloud metadata services. As init, the agent reboots.
    echo "this is not a simulated VM" >&2
    exit 1
fi

in_pod() {
    nsenter --net=/run/netns/podns "$@"
}

wait_for_socket() {
    until [ -S "$1" ]; do sleep 0.1; done
}

# As under systemd, so that one container's mounts can reach another.
mount --make-rshared /

# The VM's own disks, which the simulator has laid out.
mount --bind /media/hardware/block /sys/block
find /media/hardware/dev -type b -exec cp -a -t /dev {} +
if [ $((0x$(sed -n 's/^CapEff:\s*//p' /proc/self/status) >> 24 & 1)) -eq 0 ]; then
    cp "$(command -v resize2fs)" /tmp
    mount --bind /opt/e2e/common/resize-unmounted.sh "$(command -v resize2fs)"
fi

mkdir /run/peerpod
echo '{"auths": {}}' >/run/peerpod/auth.json
[ ! -e /opt/bin/allow-all.rego ] || cp /opt/bin/allow-all.rego /run/peerpod/policy.rego
process-user-data provision-files
for file in /run/peerpod/*; do
    echo "provisioned $(sha256sum "$file")"
done
in_pod ip link set lo up

if [ -e /opt/bin/confidential-data-hub ]; then
    settings=/run/peerpod/cdh.toml
    [ -e $settings ] || settings=
    CDH_DEFAULT_IMAGE_AUTHENTICATED_REGISTRY_CREDENTIALS=file:///run/peerpod/auth.json \
        confidential-data-hub ${settings:+-c "$settings"} &
    wait_for_socket /run/confidential-containers/cdh.sock
fi

if [ -e /opt/bin/busybox ]; then
    # The image carries the pause container; the hub pulls all others.
    mkdir -p /pause_bundle/rootfs/bin
    cp /opt/bin/busybox /pause_bundle/rootfs/bin/
    echo '{"ociVersion": "1.0.2", "process": {"user": {"uid": 0, "gid": 0}, "cwd": "/",
        "args": ["/bin/busybox", "sleep", "86400"]}}' >/pause_bundle/config.json
fi
if [ ! -e /opt/bin/containerd-shim-kata-v2 ]; then
    # No shim will start a container. It is told which namespace is the VM's own.
    in_pod python3 /opt/e2e/common/workload.py "/proc/$$/ns/net" &
fi

mkdir -p /run/kata-containers
printf '%s\n' 'server_addr = "unix:///run/kata-containers/agent.sock"' \
    'guest_components_procs = "none"' 'policy_file = "/run/peerpod/policy.rego"' >/tmp/agent.toml
kata-agent --config /tmp/agent.toml &
wait_for_socket /run/kata-containers/agent.sock

if [ -e /opt/bin/setup-nat-for-imds.sh ] && [ ! -e /run/no-metadata-route ]; then
    # It only sets up links, routes and rules. It waits for the forwarder by itself.
    # A case can have the rule removed again, so that a warm VM's network step fails half way.
    (setup-nat-for-imds.sh && [ -e /run/no-nat-rule ] && iptables -t nat -F) &
fi

exec agent-protocol-forwarder -pod-namespace /run/netns/podns \
    -kata-agent-socket /run/kata-containers/agent.sock "$@"
