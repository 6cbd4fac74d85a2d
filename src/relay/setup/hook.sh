# shellcheck shell=sh disable=SC2154
# The head of every hook. `directory` is set above it, and calls of `step` follow.

# The agent writes the container's state to the input, with the process id near the start.
state=$(head -c 512)
pid=${state#*\"pid\":}
pid=${pid%%[!0-9]*}

# step NUMBER SCRIPT
step() {
    : >"$directory/began-$1"
    # Not in a condition, where the shell would ignore -e.
    (
        set -eu
        eval "$2"
    ) </dev/null >/dev/null 2>"$directory/log"
    status=$?
    [ $status -ne 0 ] || return 0
    [ -s "$directory/log" ] || echo "exit status $status" >"$directory/log"
    # The agent keeps a hook's output to itself, but hands out a container's.
    tail -c 500 "$directory/log" >>"/proc/$pid/fd/2"
    exit $status
}
