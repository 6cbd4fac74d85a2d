{{- $mode := .Values.credentials.mode -}}
{{- $secret := get (dict "clientSecret" "peer-pods-secret" "existingSecret" .Values.credentials.secretName) $mode -}}
{{- $kubelet := include "peerpod.kubeletDir" . -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: peerpod-azure
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "peerpod.labels" (list $ "daemon") | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "peerpod.selector" "daemon" | nindent 6 }}
  # The new daemon passes its preflight beside the old one, so bad settings only stall the rollout.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        {{- $identity := eq $mode "workloadIdentity" | ternary (dict "azure.workload.identity/use" "true") dict }}
        {{- include "peerpod.labels" (list $ "daemon" $identity .Values.daemon.podLabels) | nindent 8 }}
      annotations:
        checksum/settings: {{ include "peerpod.settings" . | sha256sum }}
        checksum/credentials: {{ toJson .Values.credentials | sha256sum }}
        {{- with .Values.profiles }}
        checksum/profiles: {{ toJson . | sha256sum }}
        {{- end }}
        {{- /* The autoscaler would evict it along with the peer pods, whose VMs it has to delete. */}}
        {{- $ours := dict "cluster-autoscaler.kubernetes.io/enable-ds-eviction" "false" }}
        {{- merge (deepCopy (.Values.daemon.podAnnotations | default dict)) $ours | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "peerpod.serviceAccount" . | quote }}
      priorityClassName: {{ quote .Values.daemon.priorityClassName }}
      hostNetwork: true
      # The node's resolver, so that deleting VMs does not depend on the cluster's DNS.
      dnsPolicy: Default
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      {{- include "peerpod.placement" . | trim | nindent 6 }}
      containers:
        # No ports are declared: on the host network they become host ports, and the new pod of a
        # rollout could never be scheduled beside the old one.
        - name: daemon
          image: {{ include "peerpod.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [peerpod-azure, serve]
          envFrom:
            {{- with $secret }}
            - secretRef:
                name: {{ quote . }}
            {{- end }}
            - configMapRef:
                name: peer-pods-cm
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: POD_UID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.uid
            - name: METRICS_ADDR
              value: 0.0.0.0:{{ .Values.metrics.port }}
            - name: PROBE_SOCKET
              value: /run/probe/probe.sock
            {{- if and $secret (not .Values.settings.AZURE_CLIENT_SECRET_FILE) }}
            - name: AZURE_CLIENT_SECRET_FILE
              value: /run/peerpod-login/client-secret
            {{- end }}
            {{- if .Values.profiles }}
            - name: PROFILES_FILE
              value: /run/profiles/profiles.yaml
            {{- end }}
            {{- with $kubelet }}
            - name: KUBELET_DIR
              value: {{ quote . }}
            {{- end }}
            {{- if .Values.relay.enabled }}
            - name: RELAY_SOCKET
              value: {{ include "peerpod.relaySocket" . }}
            {{- end }}
            {{- with include "peerpod.legacyRelayLabel" . }}
            - name: LEGACY_RELAY_LABEL
              value: {{ quote . }}
            {{- end }}
            {{- if and $identity (not (include "peerpod.createsServiceAccount" .)) }}
            {{- /* The chart cannot annotate an account that is not its own. */}}
            {{- with .Values.credentials.clientId }}
            - name: AZURE_CLIENT_ID
              value: {{ quote . }}
            {{- end }}
            {{- with .Values.credentials.tenantId }}
            - name: AZURE_TENANT_ID
              value: {{ quote . }}
            {{- end }}
            {{- end }}
            {{- with .Values.daemon.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          # On the shared probe port, the old daemon would answer for the new one.
          startupProbe:
            exec:
              command: [peerpod-azure, probe, startup]
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          readinessProbe:
            exec:
              command: [peerpod-azure, probe, readyz]
            periodSeconds: 10
            timeoutSeconds: 5
          livenessProbe:
            exec:
              command: [peerpod-azure, probe, healthz]
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.daemon.resources | nindent 12 }}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
              # To build tunnels, and to enter pods' network namespaces.
              add: [NET_ADMIN, SYS_ADMIN]
          volumeMounts:
            - name: peerpod
              mountPath: /run/peerpod
            - name: netns
              mountPath: /run/netns
              mountPropagation: HostToContainer
            - name: direct-volumes
              mountPath: /run/kata-containers/shared/direct-volumes
              readOnly: true
            {{- with $kubelet }}
            # At the node's own paths, which kubelet and the daemon give each other.
            - name: kubelet-registry
              mountPath: {{ printf "%s/plugins_registry" . | quote }}
            - name: kubelet-plugin
              mountPath: {{ printf "%s/plugins/%s" . (include "peerpod.driver" $) | quote }}
            - name: kubelet-pods
              mountPath: {{ printf "%s/pods" . | quote }}
              # Or this container would keep the mounts of deleted pods alive.
              mountPropagation: HostToContainer
            {{- end }}
            - name: probe
              mountPath: /run/probe
            {{- if $secret }}
            # The whole directory, because kubelet never refreshes a subPath.
            - name: peerpod-login
              mountPath: /run/peerpod-login
              readOnly: true
            {{- end }}
            {{- if .Values.profiles }}
            - name: profiles
              mountPath: /run/profiles
              readOnly: true
            {{- end }}
            {{- with .Values.daemon.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: peerpod
          hostPath:
            path: /run/peerpod
            type: DirectoryOrCreate
        - name: netns
          hostPath:
            path: /run/netns
            type: DirectoryOrCreate
        - name: direct-volumes
          hostPath:
            path: /run/kata-containers/shared/direct-volumes
            type: DirectoryOrCreate
        {{- with $kubelet }}
        - name: kubelet-registry
          hostPath:
            path: {{ printf "%s/plugins_registry" . | quote }}
            type: Directory
        - name: kubelet-plugin
          hostPath:
            path: {{ printf "%s/plugins/%s" . (include "peerpod.driver" $) | quote }}
            type: DirectoryOrCreate
        - name: kubelet-pods
          hostPath:
            path: {{ printf "%s/pods" . | quote }}
            type: Directory
        {{- end }}
        - name: probe
          emptyDir: {}
        {{- with $secret }}
        - name: peerpod-login
          secret:
            secretName: {{ quote . }}
            # An existing Secret may hold another kind of login.
            optional: true
            defaultMode: 256
            items:
              - key: AZURE_CLIENT_SECRET
                path: client-secret
        {{- end }}
        {{- if .Values.profiles }}
        - name: profiles
          configMap:
            name: peerpod-azure-profiles
        {{- end }}
        {{- with .Values.daemon.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
