# shellcheck shell=sh disable=SC2154
# Runs between a container's mounts and its start. `pid`, `directory` and `rootfs` are set above it.

# stays_inside VOLUME COUNT
#
# Another container can turn a sub-path into a link to the guest's own files, at any moment. So this
# judges what the kernel has mounted, and not where the path leads now.
stays_inside() {
    device='' top='' inside=0
    while read -r _ _ its_device its_top point _; do
        [ "$point" != "$1" ] || device=$its_device top=${its_top%/}
    done </proc/self/mountinfo
    while read -r _ _ its_device its_top point _; do
        case "$its_device $its_top/ $point" in
        "$device $top/"*" $rootfs/"*) inside=$((inside + 1)) ;;
        esac
    done <"/proc/$pid/mountinfo"
    [ $inside -lt "$2" ] || return 0
    echo "a subPath of the volume ${1##*/} is a link that leads out of it" >&2
    exit 1
}

# open_if_new VOLUME PATH
#
# The forwarder makes a missing sub-path for root alone. Kubelet would give it the volume's mode.
open_if_new() {
    [ -d "$2" ] || return 0
    cd -P "$2" || exit
    case $PWD in "$1"/*) ;; *) return 0 ;; esac
    if [ -n "$(find . -prune -empty -user 0 -perm -755)" ] &&
        [ -z "$(find "$directory/script" -newer .)" ]; then
        chmod "$(stat -c %a "$1")" .
    fi
}
