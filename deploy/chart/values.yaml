image:
  # A release's chart names its own image. From a checkout, build one with deploy/Containerfile.
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  # Such as sha256:0123... It wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The ConfigMap peer-pods-cm. Any variable in docs/reference/configuration.md may be added,
# but for the few that values.schema.json lists.
# Lists, maps, numbers and switches are fine, as in `AZURE_ZONES: [1, 2]` and `TAGS: {env: prod}`.
# Quote text that YAML would take for one of those, such as "0047", "1.10" or "no".
# A change rolls the daemon, and leaves the relay and the running pods alone.
settings:
  # These five are required.
  AZURE_SUBSCRIPTION_ID: ""
  AZURE_REGION: ""
  AZURE_RESOURCE_GROUP: ""
  AZURE_IMAGE_ID: ""
  # `peerpod-azure network setup` prints it. AZURE_SUBNET_ID may stand in its place.
  SUBNET_ID: ""

# Other settings for some namespaces: see docs/operate/profiles.md. A change rolls the daemon.
#   - name: batch
#     namespaces: ["batch-*"]
#     settings: {AZURE_SPOT: prefer}
profiles: []

credentials:
  # workloadIdentity  needs clientId, unless an existing service account is annotated with it
  # clientSecret      needs clientId, tenantId and clientSecret
  # existingSecret    needs secretName: a Secret of AZURE_* variables. The daemon follows a new
  #                   AZURE_CLIENT_SECRET in it, and needs a restart for any other change
  # managedIdentity   logs in as the node; clientId picks one of its identities
  mode: workloadIdentity
  clientId: ""
  tenantId: ""
  clientSecret: ""
  secretName: ""

# `runtimeClassName: peerpod` makes a pod a peer pod, which the scheduler and quotas count.
runtimeClass:
  create: true
  # The RuntimeClass's own field: a nodeSelector and tolerations that are added to its pods.
  scheduling: {}

admission:
  # Keeps a peer pod's CPU and memory requests from being reserved on its node too: see docs/pods.md.
  # It needs the MutatingAdmissionPolicy API.
  freeNodeResources: false
  # Lets a daemon's token change only what is ours on its own Node. It needs Kubernetes 1.30.
  ownNodeOnly: true

# Persistent volumes, as `storageClassName: peerpod-disk`: see docs/volumes.md.
volumes:
  # It needs settings.AZURE_DISK_RESOURCE_GROUP, and a login for the controller.
  enabled: false
  # The controller's own login, which alone may delete disks: the client id of a workload identity,
  # or else a Secret of AZURE_* variables. `deploy/azure/identity --disk-group` makes the first.
  clientId: ""
  secretName: ""
  # Kubelet's --root-dir.
  kubeletDir: /var/lib/kubelet
  # Kubernetes lets neither its policy nor its parameters change. Delete the class before an
  # upgrade that changes them, which leaves its volumes as they are.
  storageClass:
    create: true
    reclaimPolicy: Delete
    # skuName, zone, resourceGroup, diskEncryptionSetID and tags: see docs/reference/disks.md.
    parameters: {}
  controller:
    # Empty means the versions that this chart was tested with.
    provisionerImage: ""
    resizerImage: ""
    # For each of the three containers. Empty requests 10m and 32Mi.
    resources: {}
    # Empty means any Linux node.
    nodeSelector: {}
    tolerations: []
    podLabels: {}
    extraEnv: []
    extraVolumes: []
    extraVolumeMounts: []

serviceAccount:
  # With false, it must exist in the release's namespace. The chart binds its roles either way.
  create: true
  name: peerpod-azure

# For every object and pod, and for no selector.
commonLabels: {}

daemon:
  resources:
    requests:
      cpu: 50m
      memory: 64Mi
  priorityClassName: system-node-critical
  podLabels: {}
  podAnnotations: {}
  # Entries of the container's `env`, such as an HTTPS_PROXY from a Secret. They beat `settings`.
  extraEnv: []
  # For files that settings name, such as CACERT_FILE or AZURE_CLOUD_CONFIG.
  extraVolumes: []
  extraVolumeMounts: []

relay:
  # Off, the daemon holds the agent connections itself, and each rollout restarts the peer pods.
  enabled: true
  # Only for tools that apply `helm template`, which cannot see whether a relay of release 0.2.0
  # still holds pods. It keeps that relay's DaemonSet. Switch it off once the DaemonSet has no pods.
  legacy: true
  logFormat: text
  podLabels: {}
  podAnnotations: {}
  # No limits: killing the relay for its memory would end every peer pod on the node.
  resources:
    requests:
      cpu: 20m
      memory: 32Mi

# For the daemon and the relay. Drain a node before it stops matching: with no daemon, nothing
# on it deletes its pods' VMs.
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations: []

metrics:
  # On the node's own addresses.
  port: 8001
  # These two need the Prometheus Operator's CRDs.
  serviceMonitor: false
  prometheusRule: false
  # Added to both, for the Prometheus that selects them.
  labels: {}
  # Where the alerts' links find docs/operate/runbooks.md. A release's chart names its own copy.
  runbookUrl: ""
  # A ConfigMap with the label grafana_dashboard, for Grafana's sidecar.
  dashboard: false

# A hook that makes `helm uninstall` refuse while VMs exist, and else takes the capacity and the
# condition off the nodes. `auto` leaves it out of `helm template`, because a tool that applies
# that output without knowing hooks would run it at once. `true` and `false` are unconditional.
uninstallHook: auto
