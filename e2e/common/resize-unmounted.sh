#!/bin/sh
# Stands in for resize2fs in a simulated VM on a machine without CAP_SYS_RESOURCE, whose kernel will
# not grow a mounted file system. e2e/qemu grows one while it is mounted.
set -eu

# shellcheck disable=SC2046
set -- $(grep "^$1 " /proc/mounts)
eval "$(dumpe2fs -h "$1" 2>/dev/null | sed -nE 's/^Block (count|size): +/\1=/p')"
[ $((${count:?} * ${size:?})) -lt "$(blockdev --getsize64 "$1")" ] || exit 0
umount "$2"
e2fsck -fp "$1"
/tmp/resize2fs "$1"
mount -o "$4" "$1" "$2"
