# shellcheck shell=bash
# What the steps share. Every name follows from E2E_NAME, so no state passes between them.
# shellcheck disable=SC2034 # The scripts that source this file use its variables.

top=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
name=${E2E_NAME:?set it to a name of lower-case letters and digits for the Azure resources}
vm_group=$name-vms
disk_group=$name-disks
node_group=$name-nodes
system=peerpod-azure

# The suite never touches the user's own kubeconfig.
export KUBECONFIG=${XDG_STATE_HOME:-$HOME/.local/state}/peerpod-azure/$name.kubeconfig
export AZURE_REGION=${AZURE_REGION:-eastus}
export AZURE_CORE_OUTPUT=tsv
gallery=/CommunityGalleries/cococommunity-42d8482d-92cd-415b-b332-7648bd978eff
export AZURE_IMAGE_ID=${AZURE_IMAGE_ID:-$gallery/Images/peerpod-podvm-fedora/Versions/0.17.0}

fail() {
    echo "e2e/aks: $*" >&2
    exit 1
}

need() {
    local program
    for program; do
        command -v "$program" >/dev/null || fail "$program is not installed"
    done
}

log_in() {
    need az
    AZURE_SUBSCRIPTION_ID=$(az account show --query id 2>/dev/null) ||
        fail "no Azure credentials: run 'az login'. Nothing was created or tested."
    export AZURE_SUBSCRIPTION_ID
    subscription=/subscriptions/$AZURE_SUBSCRIPTION_ID
}

# eventually SECONDS COMMAND...
eventually() {
    local deadline=$((SECONDS + $1))
    until "${@:2}"; do
        ((SECONDS < deadline)) || fail "gave up on: ${*:2}"
        sleep 5
    done
}

peerpod_azure() {
    cargo run --quiet --locked --manifest-path "$top/Cargo.toml" -- "$@"
}

network_id() {
    az network vnet list --resource-group "$node_group" --query '[0].id'
}

await_rollout() {
    kubectl --namespace "$system" rollout status daemonset/peerpod-azure --timeout "${1:-15m}"
}
