# Publishes the image, the chart and the binary for a tag. The steps are in .ci/release.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  version:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - run: .ci/release check "$GITHUB_REF_NAME"

  checks:
    needs: version
    uses: ./.github/workflows/checks.yml

  # Each on its own kind of machine: the image takes its C library from the one that builds it.
  build:
    needs: checks
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: .ci/release binary
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/dist
          if-no-files-found: error
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - run: .ci/release image

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      attestations: write
      contents: write
      id-token: write
      packages: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/download-artifact@v4
        with:
          pattern: ubuntu-*
          path: target/dist
          merge-multiple: true
      - run: .ci/release chart
      - run: .ci/release sbom
      - run: .ci/release checksums
      # Helm uses Docker's login too.
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - id: image
        run: .ci/release index >>"$GITHUB_OUTPUT"
      - id: chart
        run: .ci/release push-chart >>"$GITHUB_OUTPUT"
      - name: Attest the files
        uses: actions/attest-build-provenance@v3
        with:
          subject-checksums: target/dist/SHA256SUMS
      - name: Attest the image
        uses: actions/attest-build-provenance@v3
        with:
          subject-name: ${{ steps.image.outputs.name }}
          subject-digest: ${{ steps.image.outputs.digest }}
          push-to-registry: true
      - name: Attest the image's SBOM
        uses: actions/attest-sbom@v3
        with:
          subject-name: ${{ steps.image.outputs.name }}
          subject-digest: ${{ steps.image.outputs.digest }}
          sbom-path: target/dist/peerpod-azure.spdx.json
          push-to-registry: true
      - name: Attest the chart
        uses: actions/attest-build-provenance@v3
        with:
          subject-name: ${{ steps.chart.outputs.name }}
          subject-digest: ${{ steps.chart.outputs.digest }}
          push-to-registry: true
      - run: .ci/release publish
        env:
          GH_TOKEN: ${{ github.token }}
