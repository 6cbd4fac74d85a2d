# Values for Kata's kata-deploy chart: only the remote shim, with images pulled in the guest.
shims:
  disableAll: true
  remote:
    enabled: true
defaultShim:
  amd64: remote
snapshotter:
  setup: [nydus]
