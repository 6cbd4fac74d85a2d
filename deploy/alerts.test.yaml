# For `promtool test rules`. Series have a sample a minute: well for half an hour, then ill.
rule_files: [chart/files/alerts.yaml]
tests:
  # A restart is quiet; an outage is not.
  - interval: 1m
    input_series:
      - series: up{job="peerpod-azure",instance="a"}
        values: 1 0 0 1x26 0x30
      - series: up{job="other",instance="a"}
        values: 0x60
    alert_rule_test:
      - {alertname: PeerPodDaemonDown, eval_time: 29m, exp_alerts: []}
      - alertname: PeerPodDaemonDown
        eval_time: 60m
        exp_alerts:
          - exp_labels: {instance: a, job: peerpod-azure, severity: critical}
            exp_annotations:
              summary: The daemon on a does not answer, so pod VMs there are neither made nor deleted.
              runbook_url: docs/operate/runbooks.md#peerpoddaemondown
  # Start-up is quiet; an unhealthy node is not.
  - interval: 1m
    input_series:
      - series: peerpod_ready{instance="a"}
        values: 0 0 1x27 0x30
    alert_rule_test:
      - {alertname: PeerPodDaemonNotReady, eval_time: 29m, exp_alerts: []}
      - alertname: PeerPodDaemonNotReady
        eval_time: 60m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: The daemon on a cannot start pods. `peerpod-azure status` says why.
              runbook_url: docs/operate/runbooks.md#peerpoddaemonnotready
  # A few failures among many starts are quiet.
  - interval: 1m
    input_series:
      - series: peerpod_starts_total{outcome="ready"}
        values: 0+10x30 300x30
      - series: peerpod_starts_total{outcome="failed"}
        values: 0+1x61
    alert_rule_test:
      - {alertname: PeerPodStartsFailing, eval_time: 29m, exp_alerts: []}
      - alertname: PeerPodStartsFailing
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Over a quarter of pod VM starts fail or are abandoned. See the PeerPodVMFailed events.
              runbook_url: docs/operate/runbooks.md#peerpodstartsfailing
  # Starts go from under two minutes to over.
  - interval: 1m
    input_series:
      - series: peerpod_start_seconds_bucket{phase="total",le="120"}
        values: 0+1x30 30x30
      - series: peerpod_start_seconds_bucket{phase="total",le="300"}
        values: 0+1x61
      - series: peerpod_start_seconds_bucket{phase="total",le="+Inf"}
        values: 0+1x61
    alert_rule_test:
      - {alertname: PeerPodStartsSlow, eval_time: 29m, exp_alerts: []}
      - alertname: PeerPodStartsSlow
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A tenth of pod VMs take over two minutes to start, and kubelet gives up after about four.
              runbook_url: docs/operate/runbooks.md#peerpodstartsslow
  # A five-minute deletion is quiet.
  - interval: 1m
    input_series:
      - series: peerpod_oldest_deletion_seconds{instance="a"}
        values: 0+60x5 0x24 0+60x30
    alert_rule_test:
      - {alertname: PeerPodDeletionStuck, eval_time: 29m, exp_alerts: []}
      - alertname: PeerPodDeletionStuck
        eval_time: 60m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: A VM of a has resisted deletion for 15 minutes, and is still billed.
              runbook_url: docs/operate/runbooks.md#peerpoddeletionstuck
  # One burst is quiet.
  - interval: 1m
    input_series:
      - series: peerpod_arm_throttled_total
        values: 0x19 5x10 6+1x30
    alert_rule_test:
      - {alertname: PeerPodAzureThrottling, eval_time: 29m, exp_alerts: []}
      - alertname: PeerPodAzureThrottling
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Azure keeps throttling the daemons, which delays starts and deletions.
              runbook_url: docs/operate/runbooks.md#peerpodazurethrottling
  # One loss is quiet.
  - interval: 1m
    input_series:
      - series: peerpod_lost_sandboxes_total
        values: 0x9 1x29 2+1x20
    alert_rule_test:
      - {alertname: PeerPodVMsLost, eval_time: 29m, exp_alerts: []}
      - alertname: PeerPodVMsLost
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Running pods keep losing their VMs. See the PeerPodVMLost events.
              runbook_url: docs/operate/runbooks.md#peerpodvmslost
  # Any sweep is worth a note.
  - interval: 1m
    input_series:
      - series: peerpod_swept_vms_total{scope="cluster"}
        values: 0x39 1x20
    alert_rule_test:
      - {alertname: PeerPodVMsSwept, eval_time: 29m, exp_alerts: []}
      - alertname: PeerPodVMsSwept
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: A sweep deleted VMs that no pod owned. That is expected after a node reboots or is deleted.
              runbook_url: docs/operate/runbooks.md#peerpodvmsswept
