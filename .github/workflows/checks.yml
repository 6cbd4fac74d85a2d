name: checks

on:
  push:
    branches: ["**"]
  pull_request:
  # For a tag, release.yml calls this.
  workflow_call:

permissions:
  contents: read

concurrency:
  group: checks-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade tests build the last release from the history.
          fetch-depth: 0
      - name: Install Rust
        run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
      - name: Allow the simulator its user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Load the kernel modules that a user namespace may not
        run: sudo modprobe --all vxlan veth bridge sch_ingress cls_u32 act_mirred nf_tables nft_ct
      - run: bash .ci/run

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: docker build --file deploy/Containerfile --tag peerpod-azure .
      - run: docker run --rm --network none --entrypoint /usr/local/bin/entrypoint.sh peerpod-azure --version
