{{- $wanted := .Values.uninstallHook -}}
{{- if not (kindIs "bool" .Values.uninstallHook) -}}
  {{- $wanted = include "peerpod.seesCluster" . -}}
{{- end -}}
{{- if $wanted -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: peerpod-azure-withdraw
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "peerpod.labels" (list $ "withdraw") | nindent 4 }}
  annotations:
    {{- include "peerpod.preDelete" 0 | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: peerpod-azure-withdraw
  labels:
    {{- include "peerpod.labels" (list $ "withdraw") | nindent 4 }}
  annotations:
    {{- include "peerpod.preDelete" 0 | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [confidentialcontainers.org]
    resources: [peerpods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: peerpod-azure-withdraw
  labels:
    {{- include "peerpod.labels" (list $ "withdraw") | nindent 4 }}
  annotations:
    {{- include "peerpod.preDelete" 1 | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: peerpod-azure-withdraw
subjects:
  - kind: ServiceAccount
    name: peerpod-azure-withdraw
    namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: peerpod-azure-withdraw
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "peerpod.labels" (list $ "withdraw") | nindent 4 }}
  annotations:
    {{- include "peerpod.preDelete" 0 | nindent 4 }}
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list]
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [peerpod-azure]
    verbs: [delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: peerpod-azure-withdraw
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "peerpod.labels" (list $ "withdraw") | nindent 4 }}
  annotations:
    {{- include "peerpod.preDelete" 1 | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: peerpod-azure-withdraw
subjects:
  - kind: ServiceAccount
    name: peerpod-azure-withdraw
    namespace: {{ .Release.Namespace }}
---
apiVersion: v1
kind: Pod
metadata:
  name: peerpod-azure-withdraw
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "peerpod.labels" (list $ "withdraw") | nindent 4 }}
  annotations:
    {{- include "peerpod.preDelete" 2 | nindent 4 }}
    helm.sh/hook-output-log-policy: hook-failed
spec:
  serviceAccountName: peerpod-azure-withdraw
  restartPolicy: Never
  enableServiceLinks: false
  # Not the daemon's selector, whose nodes may all be gone by now.
  nodeSelector:
    kubernetes.io/os: linux
  # Not every taint, or the scheduler would choose a dead node for being empty.
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
    - {key: node-role.kubernetes.io/control-plane, operator: Exists}
    - {key: node.kubernetes.io/unschedulable, operator: Exists}
    {{- with .Values.tolerations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- include "peerpod.pullSecrets" . | trim | nindent 2 }}
  containers:
    - name: withdraw
      image: {{ include "peerpod.image" . }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command: [peerpod-azure, withdraw]
      env:
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef:
              fieldPath: metadata.namespace
      terminationMessagePolicy: FallbackToLogsOnError
      resources:
        requests:
          cpu: 10m
          memory: 32Mi
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        seccompProfile:
          type: RuntimeDefault
        capabilities:
          drop: [ALL]
{{- end }}
