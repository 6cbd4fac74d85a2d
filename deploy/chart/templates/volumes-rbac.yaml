{{- if (.Values.volumes).enabled -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: peerpod-azure-volumes
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "peerpod.labels" (list $ "volumes") | nindent 4 }}
  {{- with .Values.volumes.clientId }}
  annotations:
    azure.workload.identity/client-id: {{ quote . }}
    {{- with $.Values.credentials.tenantId }}
    azure.workload.identity/tenant-id: {{ quote . }}
    {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: peerpod-azure-volumes
  labels:
    {{- include "peerpod.labels" (list $ "volumes") | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, update]
  # The resizer reports its progress there.
  - apiGroups: [""]
    resources: [persistentvolumeclaims/status]
    verbs: [patch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # Its UID identifies the cluster, in the disks' tags.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: peerpod-azure-volumes
  labels:
    {{- include "peerpod.labels" (list $ "volumes") | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: peerpod-azure-volumes
subjects:
  - kind: ServiceAccount
    name: peerpod-azure-volumes
    namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: peerpod-azure-volumes
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "peerpod.labels" (list $ "volumes") | nindent 4 }}
rules:
  # The provisioner and the resizer each elect a leader, so that only one pod acts during a rollout.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [disk-csi-peerpod-azure, external-resizer-disk-csi-peerpod-azure]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: peerpod-azure-volumes
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "peerpod.labels" (list $ "volumes") | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: peerpod-azure-volumes
subjects:
  - kind: ServiceAccount
    name: peerpod-azure-volumes
    namespace: {{ .Release.Namespace }}
{{- end }}
