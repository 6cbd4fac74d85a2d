# shellcheck shell=sh disable=SC2154
# The head of every hook. `directory` is set above it, and calls of `start` and `finish` follow.

# The agent writes the container's state to the input, with the process id near the start.
exec 3<&0

# Prints that id. Few hooks need it, and each program that one runs delays the pod.
container_pid() {
    [ -e "$directory/state" ] || head -c 512 <&3 >"$directory/state"
    state=$(cat "$directory/state")
    state=${state#*\"pid\":}
    echo "${state%%[!0-9]*}"
}

# start NUMBER SCRIPT
start() {
    (
        set -eu
        eval "$2"
    ) </dev/null >/dev/null 2>"$directory/log-$1" &
}

# finish NUMBER PID
finish() {
    : >"$directory/awaited-$1"
    wait "$2" && return
    status=$?
    [ -s "$directory/log-$1" ] || echo "exit status $status" >"$directory/log-$1"
    # The agent keeps a hook's output to itself, but hands out a container's.
    tail -c 500 "$directory/log-$1" >>"/proc/$(container_pid)/fd/2"
    exit $status
}
