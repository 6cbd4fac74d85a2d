#!/bin/sh
# Usage: enclose.sh STAGE COMMAND...
#
# Runs a program that expects a machine of its own. A guest formats what it takes for a data
# disk, and kubelet, the shim and the agent write to /var, /proc/sys and the cgroup tree. So they get a
# throw-away root with no block device, a cgroup of their own, and a read-only view of the rest.
# Only /run and /media, which the simulator has made private, are shared with the caller.
set -eu
stage=$1

if [ -z "${ENCLOSED:-}" ]; then
    for hierarchy in "$stage"/cgroups/*; do
        echo 0 >"$(mktemp -d "$hierarchy/XXXXXX")/cgroup.procs"
    done
    ENCLOSED=1 exec unshare --mount --propagation slave --cgroup --uts --ipc "$0" "$@"
fi
shift

root=$stage/root
mount -t tmpfs -o mode=755 root "$root"
cd "$root"
mkdir -p dev/pts dev/shm etc media old opt/bin opt/e2e proc run sys tmp usr var/lib
ln -s ../run var/run

mount -o bind,ro /usr usr
mount -t overlay -o "lowerdir=$stage/etc:/etc" etc etc
mount -o bind,ro "$(dirname "$0")/.." opt/e2e
for dir in bin sbin lib lib64; do
    if [ -d "/$dir" ]; then
        mkdir "$dir"
        mount -o bind,ro "/$dir" "$dir"
    fi
done
for program in "$stage"/bin/*; do
    touch "opt/bin/${program##*/}"
    mount -o bind,ro "$program" "opt/bin/${program##*/}"
done
for device in full null random tty urandom zero; do
    cp -a "/dev/$device" dev/
done
ln -s /proc/self/fd dev/fd
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
mount --rbind /run run
mount --rbind /media media
mount -t proc proc proc
mount -o bind,ro proc/sys proc/sys
# These belong to the network namespace, which is the simulator's.
mount --bind /proc/sys/net proc/sys/net
mount -t sysfs -o ro sysfs sys
if [ -e "$stage/cgroups/unified" ]; then
    mount -t cgroup2 cgroup2 sys/fs/cgroup
    # A cgroup that holds processes cannot pass controllers on to its children.
    mkdir sys/fs/cgroup/init
    echo 0 >sys/fs/cgroup/init/cgroup.procs
else
    mount -t tmpfs cgroups sys/fs/cgroup
    for hierarchy in "$stage"/cgroups/*; do
        controllers=${hierarchy##*/}
        mount --mkdir -t cgroup -o "$controllers" cgroup "sys/fs/cgroup/${controllers#name=}"
    done
fi

pivot_root . old
umount -l /old
cd /
exec env -i PATH=/opt/bin:/usr/sbin:/usr/bin:/sbin:/bin "$@"
