# shellcheck shell=sh disable=SC2154
# Runs between a container's mounts and its start. It follows hook.sh, and `rootfs` is set above it.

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
    done <"/proc/$(container_pid)/mountinfo"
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
    # A try that failed before its hook, as in the pull, has made the path and left its script.
    first_try=$(find "${directory%.*}".*/script -prune -type f -exec stat -c %.9Y {} + | sort -n)
    first_try=$(echo "$first_try" | head -n 1 | tr -d .)
    while [ "${PWD#"$1"/}" != "$PWD" ]; do
        if [ -n "$(find . -prune -user 0 -perm -755)" ] &&
            [ "$(stat -c %.9W . | tr -d .)" -ge "$first_try" ]; then
            chmod "$(stat -c %a "$1")" .
        fi
        cd -P .. || exit
    done
}
