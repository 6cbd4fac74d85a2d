{{- if .Values.relay.enabled -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: peerpod-azure-relay
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "peerpod.labels" (list $ "relay") | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "peerpod.selector" "relay" | nindent 6 }}
  # Replacing a relay ends its node's peer pods. So it is left to someone who has drained the
  # node, and there is no liveness probe.
  updateStrategy:
    type: OnDelete
  template:
    metadata:
      labels:
        {{- include "peerpod.labels" (list $ "relay" .Values.relay.podLabels) | nindent 8 }}
      {{- with .Values.relay.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      hostNetwork: true
      enableServiceLinks: false
      {{- include "peerpod.placement" . | trim | nindent 6 }}
      containers:
        - name: relay
          {{- if .Values.relay.tag }}
          image: {{ .Values.image.repository }}:{{ .Values.relay.tag }}
          {{- else }}
          image: {{ include "peerpod.image" . }}
          {{- end }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [peerpod-azure, relay]
          env:
            - name: RELAY_SOCKET
              value: {{ include "peerpod.relaySocket" . }}
            - name: LOG_FORMAT
              value: {{ .Values.relay.logFormat }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.relay.resources | nindent 12 }}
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
