{{- define "peerpod.controllerSecurity" -}}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{- if (.Values.volumes).enabled -}}
{{- $volumes := .Values.volumes -}}
{{- $controller := $volumes.controller | default dict -}}
{{- if eq (empty $volumes.clientId) (empty $volumes.secretName) -}}
  {{- fail "volumes.enabled needs either volumes.clientId or volumes.secretName: the controller has a login of its own, which deploy/azure/identity --disk-group makes" -}}
{{- end -}}
{{- if not .Values.settings.AZURE_DISK_RESOURCE_GROUP -}}
  {{- fail "volumes.enabled needs settings.AZURE_DISK_RESOURCE_GROUP: a resource group for the disks, apart from the pod VMs' so that no node may delete them" -}}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: peerpod-azure-volumes
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "peerpod.labels" (list $ "volumes") | nindent 4 }}
spec:
  # No running pod depends on it.
  replicas: 1
  selector:
    matchLabels:
      {{- include "peerpod.selector" "volumes" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $identity := empty $volumes.clientId | ternary dict (dict "azure.workload.identity/use" "true") }}
        {{- include "peerpod.labels" (list $ "volumes" $identity $controller.podLabels) | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: controller
        azure.workload.identity/skip-containers: provisioner;resizer
        checksum/credentials: {{ toJson (list $volumes.clientId .Values.credentials.tenantId) | sha256sum }}
    spec:
      serviceAccountName: peerpod-azure-volumes
      priorityClassName: system-cluster-critical
      enableServiceLinks: false
      nodeSelector:
        {{- $controller.nodeSelector | default (dict "kubernetes.io/os" "linux") | toYaml | nindent 8 }}
      {{- with $controller.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- include "peerpod.pullSecrets" . | trim | nindent 6 }}
      # One user for all three, since only its owner can reach the socket.
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: controller
          image: {{ include "peerpod.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [peerpod-azure, csi-controller]
          {{- with $volumes.secretName }}
          envFrom:
            - secretRef:
                name: {{ quote . }}
          {{- end }}
          env:
            {{- /* Not the ConfigMap itself, which may hold the daemon's login. */}}
            {{- $settings := omit (include "peerpod.settings" . | fromYaml) "AZURE_CLIENT_ID" "AZURE_TENANT_ID" "AZURE_USE_MANAGED_IDENTITY" "AZURE_CLIENT_SECRET_FILE" "AZURE_FEDERATED_TOKEN_FILE" "AZURE_CLOUD_CONFIG" "INITDATA" }}
            {{- range $name, $value := $settings }}
            - name: {{ quote $name }}
              value: {{ replace "$" "$$" $value | quote }}
            {{- end }}
            {{- if $volumes.secretName }}
            - name: AZURE_CLIENT_SECRET_FILE
              value: /run/peerpod-login/client-secret
            {{- end }}
            {{- with $controller.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          resources:
            {{- $resources := $controller.resources | default (dict "requests" (dict "cpu" "10m" "memory" "32Mi")) }}
            {{- toYaml $resources | nindent 12 }}
          {{- include "peerpod.controllerSecurity" . | nindent 10 }}
          volumeMounts:
            - name: socket
              mountPath: /run/csi
            {{- if $volumes.secretName }}
            - name: peerpod-login
              mountPath: /run/peerpod-login
              readOnly: true
            {{- end }}
            {{- with $controller.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
        - name: provisioner
          image: {{ $controller.provisionerImage | default "registry.k8s.io/sig-storage/csi-provisioner:v6.4.1" | quote }}
          args:
            - --csi-address=/run/csi/csi.sock
            - --leader-election
            - --leader-election-namespace={{ .Release.Namespace }}
            - --timeout=2m
            # The claim's name, for the disk's tags.
            - --extra-create-metadata
          resources:
            {{- toYaml $resources | nindent 12 }}
          {{- include "peerpod.controllerSecurity" . | nindent 10 }}
          volumeMounts:
            - name: socket
              mountPath: /run/csi
        - name: resizer
          image: {{ $controller.resizerImage | default "registry.k8s.io/sig-storage/csi-resizer:v2.3.1" | quote }}
          args:
            - --csi-address=/run/csi/csi.sock
            - --leader-election
            - --leader-election-namespace={{ .Release.Namespace }}
            - --timeout=2m
            # With this it would watch every pod in the cluster.
            - --handle-volume-inuse-error=false
          resources:
            {{- toYaml $resources | nindent 12 }}
          {{- include "peerpod.controllerSecurity" . | nindent 10 }}
          volumeMounts:
            - name: socket
              mountPath: /run/csi
      volumes:
        - name: socket
          emptyDir: {}
        {{- with $volumes.secretName }}
        - name: peerpod-login
          secret:
            secretName: {{ quote . }}
            # The Secret may hold another kind of login.
            optional: true
            defaultMode: 288
            items:
              - key: AZURE_CLIENT_SECRET
                path: client-secret
        {{- end }}
        {{- with $controller.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
