groups:
  - name: peerpod-azure
    rules:
      - alert: PeerPodDaemonDown
        expr: up{job="peerpod-azure"} == 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: The daemon on {{ $labels.instance }} does not answer, so pod VMs there are neither made nor deleted.
          runbook_url: docs/operate/runbooks.md#peerpoddaemondown
      - alert: PeerPodDaemonNotReady
        expr: peerpod_ready == 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: The daemon on {{ $labels.instance }} cannot start pods. `peerpod-azure status` says why.
          runbook_url: docs/operate/runbooks.md#peerpoddaemonnotready
      - alert: PeerPodStartsFailing
        expr: >-
          sum(increase(peerpod_starts_total{outcome!="ready"}[30m])) >= 3
          and sum(rate(peerpod_starts_total{outcome!="ready"}[30m])) / sum(rate(peerpod_starts_total[30m])) > 0.25
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Over a quarter of pod VM starts fail or are abandoned. See the PeerPodVMFailed events.
          runbook_url: docs/operate/runbooks.md#peerpodstartsfailing
      - alert: PeerPodStartsSlow
        expr: >-
          histogram_quantile(0.9, sum by (le) (rate(peerpod_start_seconds_bucket{phase="total"}[30m]))) > 120
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A tenth of pod VMs take over two minutes to start, and kubelet gives up after about four.
          runbook_url: docs/operate/runbooks.md#peerpodstartsslow
      - alert: PeerPodDeletionStuck
        expr: peerpod_oldest_deletion_seconds > 900
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A VM of {{ $labels.instance }} has resisted deletion for 15 minutes, and is still billed.
          runbook_url: docs/operate/runbooks.md#peerpoddeletionstuck
      - alert: PeerPodAzureThrottling
        expr: sum(rate(peerpod_arm_throttled_total[10m])) > 0
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: Azure keeps throttling the daemons, which delays starts and deletions.
          runbook_url: docs/operate/runbooks.md#peerpodazurethrottling
      - alert: PeerPodVMsLost
        expr: sum(increase(peerpod_lost_sandboxes_total[30m])) >= 3
        labels:
          severity: warning
        annotations:
          summary: Running pods keep losing their VMs. See the PeerPodVMLost events.
          runbook_url: docs/operate/runbooks.md#peerpodvmslost
      - alert: PeerPodVMsSwept
        expr: sum(increase(peerpod_swept_vms_total[1h])) > 0
        labels:
          severity: info
        annotations:
          summary: A sweep deleted VMs that no pod owned. That is expected after a node reboots or is deleted.
          runbook_url: docs/operate/runbooks.md#peerpodvmsswept
