{{/* A relay's pod. Killing it would end its peer pods, so it has no liveness probe. */}}
{{- define "peerpod.relayPod" -}}
metadata:
  labels:
    {{- include "peerpod.labels" (list $ "relay" .Values.relay.podLabels) | nindent 4 }}
  annotations:
    {{- /* The autoscaler would evict it along with the peer pods, and allow it less time. */}}
    {{- $ours := dict "cluster-autoscaler.kubernetes.io/enable-ds-eviction" "false" }}
    {{- merge (deepCopy (.Values.relay.podAnnotations | default dict)) $ours | toYaml | nindent 4 }}
spec:
  automountServiceAccountToken: false
  priorityClassName: system-node-critical
  hostNetwork: true
  enableServiceLinks: false
  {{- /* A year. The relay exits by itself when its last pod has gone. */}}
  terminationGracePeriodSeconds: 31536000
  {{- include "peerpod.placement" . | trim | nindent 2 }}
  containers:
    - name: relay
      image: {{ include "peerpod.image" . }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command: [peerpod-azure, relay, --stay-for-daemon]
      env:
        - name: RELAY_SOCKET
          value: {{ include "peerpod.relaySocket" . }}
        - name: LOG_FORMAT
          value: {{ .Values.relay.logFormat }}
      terminationMessagePolicy: FallbackToLogsOnError
      resources:
        {{- toYaml .Values.relay.resources | nindent 8 }}
      securityContext:
        # Root owns the sockets' directories.
        runAsUser: 0
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        seccompProfile:
          type: RuntimeDefault
        capabilities:
          drop: [ALL]
      volumeMounts:
        - name: peerpod
          mountPath: /run/peerpod
  volumes:
    - name: peerpod
      hostPath:
        path: /run/peerpod
        type: DirectoryOrCreate
{{- end }}

{{/*
A DaemonSet counts as rolled out only when its old pods have gone, so each version of the pod gets a
DaemonSet of its own. Tools that apply `helm template` get one that rolls: they would either never
delete the former DaemonSet, or wait for its pods.
*/}}
{{- define "peerpod.relayName" -}}
{{- if include "peerpod.seesCluster" . -}}
peerpod-azure-relay-{{ include "peerpod.relayPod" . | sha256sum | trunc 8 }}
{{- else -}}
peerpod-azure-relays
{{- end }}
{{- end }}

{{/* The names of the relays' DaemonSets that have pods, with spaces between. */}}
{{- define "peerpod.relaysWithPods" -}}
{{- $names := list }}
{{- range (lookup "v1" "Pod" .Release.Namespace "").items }}
  {{- range .metadata.ownerReferences }}
    {{- if and (eq .kind "DaemonSet") (regexMatch "^peerpod-azure-relay(-[0-9a-f]{8})?$" .name) }}
      {{- $names = append $names .name }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $names | uniq | sortAlpha | join " " }}
{{- end }}

{{/*
Empty unless the DaemonSet of release 0.2.0 is kept. It is the value of the label by which a daemon
ends that DaemonSet's pod on its node. Each upgrade from 0.2.0 gets a new value, so that labels
from before a rollback end no relay.
*/}}
{{- define "peerpod.legacyRelayLabel" -}}
{{- if not .Values.relay.enabled }}
{{- else if include "peerpod.seesCluster" . }}
  {{- if has "peerpod-azure-relay" (include "peerpod.relaysWithPods" . | splitList " ") }}
    {{- with (lookup "apps/v1" "DaemonSet" .Release.Namespace "peerpod-azure-relay").metadata }}
      {{- $new := printf "%s.%v" .uid .generation }}
      {{- dig "annotations" "peerpod-azure/legacy-relay-done" $new . }}
    {{- end }}
  {{- end }}
{{- else if ne (toString .Values.relay.legacy) "false" -}}
true
{{- end }}
{{- end }}

{{/* Takes a list: the root, a name, and a pod. */}}
{{- define "peerpod.relayDaemonSet" -}}
{{- $name := index . 1 }}
{{- $pod := index . 2 }}
{{- $_ := set $pod.metadata.labels "peerpod-azure/daemon-set" $name -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ (first .).Release.Namespace }}
  labels:
    {{- include "peerpod.labels" (list (first .) "relay") | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "peerpod.selector" "relay" | nindent 6 }}
      peerpod-azure/daemon-set: {{ $name }}
  # Without a surge, a pod that is terminating gets no replacement until it has gone.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    {{- toYaml $pod | nindent 4 }}
{{- end }}
