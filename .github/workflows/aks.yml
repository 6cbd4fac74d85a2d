# Costs money, and so runs only when asked. e2e/README.md lists the secrets that it needs.
name: aks

on:
  workflow_dispatch:
    inputs:
      image:
        description: The pod VM image's id, if not the install guide's
      region:
        description: A region with quota for DCas_v5
        default: eastus

permissions:
  contents: read
  id-token: write

jobs:
  e2e:
    runs-on: ubuntu-24.04
    environment: azure
    env:
      E2E_NAME: peerpod${{ github.run_id }}a${{ github.run_attempt }}
      AZURE_IMAGE_ID: ${{ inputs.image }}
      AZURE_REGION: ${{ inputs.region }}
    steps:
      - uses: actions/checkout@v4
      - name: Build
        run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95 && cargo build --locked
      # The CLI cannot renew a federated login, which lasts about an hour, so each step has its own.
      - &login
        uses: azure/login@v2
        with:
          client-id: ${{ secrets.AZURE_CLIENT_ID }}
          tenant-id: ${{ secrets.AZURE_TENANT_ID }}
          subscription-id: ${{ secrets.AZURE_SUBSCRIPTION_ID }}
      - run: e2e/aks/create
        timeout-minutes: 50
      - *login
      - run: e2e/aks/deploy
        timeout-minutes: 50
      - *login
      - run: e2e/aks/cases
        timeout-minutes: 90
      - if: always()
        uses: azure/login@v2
        with:
          client-id: ${{ secrets.AZURE_CLIENT_ID }}
          tenant-id: ${{ secrets.AZURE_TENANT_ID }}
          subscription-id: ${{ secrets.AZURE_SUBSCRIPTION_ID }}
      - if: always()
        run: e2e/aks/destroy
