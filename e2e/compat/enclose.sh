#!/bin/sh
# Usage: enclose.sh STAGE COMMAND...
#
# Runs a program that expects a machine of its own. The forwarder formats what it takes for a data
# disk, and the shim and the agent write to /var, /proc/sys and the cgroup tree. So they get a
# throw-away root with no block device, a cgroup of their own, and a read-only view of the rest.
# Only /run and /media, which the simulator has made private, are shared with the caller.
set -eu
stage=$1

if [ -z "${ENCLOSED:-}" ]; then
    echo 0 >"$(mktemp -d "$stage/cgroup/XXXXXX")/cgroup.procs"
    ENCLOSED=1 exec unshare --mount --propagation slave --cgroup --uts --ipc "$0" "$@"
fi
shift

root=$stage/root
mount -t tmpfs -o mode=755 root "$root"
cd "$root"
mkdir -p dev/pts dev/shm etc media old opt/bin opt/compat proc run sys tmp usr var/lib
ln -s ../run var/run

mount -o bind,ro /usr usr
mount -o bind,ro /etc etc
mount -o bind,ro "$(dirname "$0")" opt/compat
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
mount --rbind /run run
mount --rbind /media media
mount -t proc proc proc
mount -o bind,ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
if [ -e "$stage/cgroup/cgroup.controllers" ]; then
    mount -t cgroup2 cgroup2 sys/fs/cgroup
    # A cgroup that holds processes cannot pass controllers on to its children.
    mkdir sys/fs/cgroup/init
    echo 0 >sys/fs/cgroup/init/cgroup.procs
else
    mount -t tmpfs cgroups sys/fs/cgroup
    mkdir sys/fs/cgroup/pids
    mount -t cgroup -o pids cgroup sys/fs/cgroup/pids
    # The agent wants these two mounted, but only to find a container's processes. The pids tree
    # can tell it that, and the caller's own memory cgroup stays as it is.
    for controller in freezer memory; do
        mkdir "sys/fs/cgroup/$controller"
        mount -t cgroup -o "ro,$controller" cgroup "sys/fs/cgroup/$controller"
        mount --bind sys/fs/cgroup/pids "sys/fs/cgroup/$controller"
    done
    # For an application container it also watches for OOM events. Here none will ever come.
    application=sys/fs/cgroup/memory/application
    mkdir "$application"
    mount -t tmpfs oom "$application"
    touch "$application/memory.oom_control"
    ln -s ../../pids/application/tasks ../../pids/application/cgroup.procs "$application"
fi

pivot_root . old
umount -l /old
cd /
exec env -i PATH=/opt/bin:/usr/sbin:/usr/bin:/sbin:/bin "$@"
