apiVersion: v2
name: peerpod-azure
description: Gives each Kata peer pod its own Azure confidential VM
type: application
# deploy/render copies both from Cargo.toml.
version: 0.3.0
appVersion: 0.3.0
