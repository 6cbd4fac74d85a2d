# shellcheck shell=sh
# Finds, checks and mounts a pod's disks. It runs in the guest, under `set -eu`.
#
# A disk is only read until it has proved to be blank, or a sound ext4. e2e/qemu holds it to that.

export LC_ALL=C
MIB=1048576
WORK=/run/peerpod/disks
# Stands in a disk's last MiB while it is formatted, which tells a format that was cut short from
# a file system that has lost its superblock.
UNFINISHED='peerpod-azure is formatting this disk, which holds no data'
# The disks were attached before the VM booted, so only their drivers can be late.
WAIT_SECONDS=10

# Usage: mount_disk LUN NAME BYTES ROOT ro|rw MOUNT_OPTIONS FS_GROUP FS_GROUP_POLICY
mount_disk() {
    lun=$1 name=$2 bytes=$3 root=$4 access=$5 options=$6 group=$7 group_policy=$8
    for tool in blkid debugfs dumpe2fs e2fsck find mkfs.ext4 mount resize2fs; do
        command -v $tool >/dev/null || refuse "cannot be used: the pod VM image has no $tool"
    done
    mkdir -p "$WORK" "$root"

    find_device
    identify
    check
    must "cannot be mounted; check its PersistentVolume's mountOptions" \
        mount -t ext4 -o "$options${options:+,}$access" "$device" "$root"
    if [ "$access" = rw ]; then
        # While it is mounted the journal covers this, so that a power cut does no harm.
        must "cannot be grown to its new size" resize2fs "$device"
        [ -z "$group" ] || give_to_group
    fi
}

# Usage: keep_file PATH, after mount_disk. The agent empties a file before it mounts another over it.
keep_file() {
    [ ! -f "$root/$1" ] || [ ! -s "$root/$1" ] ||
        refuse "has data in $1, which a mount over that file would erase. Mount the other file" \
            "elsewhere, or remove this one"
}

refuse() {
    printf 'the disk %s %s\n' "$name" "$*" >&2
    exit 1
}

# Usage: must COMPLAINT COMMAND... Leaves the command's output in $said.
must() {
    complaint=$1
    shift
    said=$("$@" 2>&1 </dev/null) ||
        refuse "$complaint ($(printf %s "$said" | tr -s '\n\t ' ' ' | head -c 240))"
}

# Sets $value to a sysfs attribute without its padding, or to nothing.
attribute() {
    value=
    [ ! -r "$1" ] || read -r value <"$1" || :
}

# Names and host numbers follow the order of probing, and the OS disk and the temporary disk have
# LUNs 0 and 1 too. Only the controller tells them apart.
is_at_lun() {
    case ${1##*/} in
    sd*)
        cd -P "$1/device" 2>/dev/null && [ "${PWD##*:}" = "$lun" ] || return 1
        controller=$PWD
        until [ -z "$controller" ] || [ -e "$controller/device_id" ]; do
            controller=${controller%/*}
        done
        attribute "$controller/device_id"
        case $value in
        '{f8b3781'[bcd]'-1e82-4818-a1c3-63d806ec15bb}') ;;
        *) return 1 ;;
        esac
        ;;
    nvme*)
        # With multipath, each disk is listed once more as a path, which has no device.
        [ -e "$1/dev" ] &&
            attribute "$1/device/model" && [ "$value" = 'MSFT NVMe Accelerator v1.0' ] &&
            attribute "$1/nsid" && [ "$value" = $((lun + 2)) ]
        ;;
    *) return 1 ;;
    esac
}

find_device() {
    attribute /proc/uptime
    give_up=$((${value%%.*} + WAIT_SECONDS))
    while :; do
        found=
        for block in /sys/block/*; do
            is_at_lun "$block" || continue
            [ -z "$found" ] ||
                refuse "may be ${found##*/} or ${block##*/}, which both are at LUN $lun of the VM"
            found=$block
        done
        device=/dev/${found##*/}
        [ ! -b "$device" ] || break
        attribute /proc/uptime
        [ "${value%%.*}" -lt $give_up ] ||
            refuse "was not found at LUN $lun of the VM's data disks within $WAIT_SECONDS s"
        sleep 0.2
    done
    attribute "$found/size"
    [ $((value * 512)) -eq "$bytes" ] ||
        refuse "has $bytes bytes in Azure, and the device at LUN $lun has $((value * 512))"
}

# Prints the Nth MiB, less its zeros.
sample() {
    must "cannot be read" dd if="$device" of="$WORK/sample" bs=$MIB skip="$1" count=1
    [ "$(wc -c <"$WORK/sample")" -eq $MIB ] || refuse "cannot be read to its end"
    tr -d '\000' <"$WORK/sample" | head -c 200
    rm "$WORK/sample"
}

# Beside the start, these are where partitions begin, where ext4 keeps copies of its superblock,
# and where GPT and RAID keep theirs.
is_blank() {
    for mib in 0 1 8 128 384 $last_mib; do
        [ "$mib" -le "$last_mib" ] || continue
        # The dot keeps newlines, and the `exit` is there because `set -e` is off in a condition.
        content=$(sample "$mib" && echo .) || exit
        [ "$content" = . ] || return 1
    done
}

write_mark() {
    printf %s "$1" >"$WORK/mark"
    truncate -s 4096 "$WORK/mark"
    must "cannot be written to" \
        dd if="$WORK/mark" of="$device" bs=4096 seek=$((last_mib * 256)) conv=notrunc,fsync
}

# Returns once the disk holds ext4.
identify() {
    last_mib=$((bytes / MIB - 1))
    # blkid finds nothing on a disk that it cannot read, as on a blank one.
    sample 0 >/dev/null
    mark=$(sample $last_mib)
    kind=$(blkid -p -o value -s TYPE -s PTTYPE "$device" 2>/dev/null) ||
        [ $? -eq 2 ] || kind='more than one file system'
    case $kind in
    ext4) ;;
    '')
        [ "$mark" = "$UNFINISHED $name" ] || is_blank ||
            refuse "is not blank, and has no file system that can be recognised. It was left as" \
                "it is: restore it from a snapshot, or repair it on another VM"
        [ "$access" = rw ] || refuse "is blank, and a read-only volume is not formatted"
        mark="$UNFINISHED $name"
        write_mark "$mark"
        # It writes the superblock last, so what blkid takes for ext4 is complete.
        must "cannot be formatted" mkfs.ext4 -q -F -m0 \
            -E nodiscard,lazy_itable_init=1,lazy_journal_init=1 "$device"
        ;;
    dos | gpt) refuse "has a partition table ($kind). It was left as it is: use ext4 on a whole disk" ;;
    *) refuse "holds $kind, and only ext4 is supported. It was left as it is: copy its data to a new volume" ;;
    esac
    [ "$mark" != "$UNFINISHED $name" ] || write_mark ''
}

# Writes nothing. `e2fsck -p` would, on its way to finding what it cannot repair, and a mount that
# fails notes so in the superblock.
examine() {
    damaged="is damaged. Take a snapshot, and run e2fsck on it on another VM"
    # This reads the whole file system only if the kernel has marked it as having errors.
    must "$damaged" e2fsck -n "$device"
    must "$damaged" debugfs -R 'ls -p /' "$device"
    case $said in
    */2/04*) ;;
    *) refuse "$damaged (its root directory cannot be read)" ;;
    esac
    must "$damaged" dumpe2fs -h "$device"
}

check() {
    examine
    case $said in *needs_recovery*)
        # Its last VM lost power. Writes that were acknowledged may be only in the journal, so a
        # read-only volume needs this too.
        must "has a journal that cannot be replayed" e2fsck -p -E journal_only "$device"
        examine
        ;;
    esac
    case $access$said in rw*'with errors'* | rw*'not clean'*)
        # The full check has found nothing, so this only takes the mark off. 1 means "corrected".
        e2fsck -p "$device" >/dev/null 2>&1 || [ $? -eq 1 ] || refuse "$damaged"
        ;;
    esac
}

# As kubelet applies fsGroup, but a file that is right already is not written to.
give_to_group() {
    if [ "$group_policy" = OnRootMismatch ] &&
        [ -n "$(find "$root" -maxdepth 0 -gid "$group" -perm -2770)" ]; then
        return
    fi
    # The root comes last, so that OnRootMismatch takes up a walk that was cut short.
    for depth in '-mindepth 1' '-maxdepth 0'; do
        # shellcheck disable=SC2086
        must "cannot be given to the fsGroup $group" find "$root" $depth \
            ! -gid "$group" -exec chgrp -h "$group" {} + , \
            -type d ! -perm -2770 -exec chmod ug+rwx,g+s {} + , \
            ! -type d ! -type l ! -perm -660 -exec chmod ug+rw {} +
    done
}
