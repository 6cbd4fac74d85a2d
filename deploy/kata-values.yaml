# Values for version 4.1.0 of Kata's kata-deploy chart: only the remote shim, with images pulled in
# the guest.
shims:
  disableAll: true
  remote:
    enabled: true
    dropIn: |
      [runtime]
      # Seconds. It includes the pull of the container's image, which Kata would give up after 60.
      create_container_timeout = 600
      # Otherwise a pod's seccompProfile sets no filter. An agent that was built without seccomp
      # starts no container under this; the stock image's has it.
      disable_guest_seccomp = false
defaultShim:
  amd64: remote
snapshotter:
  setup: [nydus]
