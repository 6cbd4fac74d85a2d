{{- if include "peerpod.createsServiceAccount" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "peerpod.serviceAccount" . | quote }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "peerpod.labels" (list $ "daemon") | nindent 4 }}
  {{- if eq .Values.credentials.mode "workloadIdentity" }}
  annotations:
    azure.workload.identity/client-id: {{ quote .Values.credentials.clientId }}
    {{- with .Values.credentials.tenantId }}
    azure.workload.identity/tenant-id: {{ quote . }}
    {{- end }}
  {{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: peerpod-azure
  labels:
    {{- include "peerpod.labels" (list $ "daemon") | nindent 4 }}
rules:
  # Advertise the capacity and the condition, and name their owner. The sweep lists nodes.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  # Read a sandbox's pod, and follow those of the node. The sweep lists the pods of deleted nodes.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  # Tell which of a pod's claims are direct volumes.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  {{- if (.Values.volumes).enabled }}
  # Give a volume only to a peer pod.
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [get]
  {{- end }}
  # Read pull secrets, by name only.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  # Refuse a pod that would run past its namespace's quota.
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list]
  # A repeated event adds to the count of the first.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # Its UID identifies the cluster.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # The sweep lists them to find that of a warm VM, whose tags name no namespace.
  - apiGroups: [confidentialcontainers.org]
    resources: [peerpods]
    verbs: [create, list, patch]
  # Some clusters ask for this before a PeerPod may block its owner's deletion.
  - apiGroups: [""]
    resources: [pods/finalizers]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: peerpod-azure
  labels:
    {{- include "peerpod.labels" (list $ "daemon") | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: peerpod-azure
subjects:
  - kind: ServiceAccount
    name: {{ include "peerpod.serviceAccount" . | quote }}
    namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: peerpod-azure
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "peerpod.labels" (list $ "daemon") | nindent 4 }}
rules:
  # Each node reports in a Lease named after it, and RBAC has no patterns for names.
  # The sweep finds the nodes that no longer report, and deletes their Leases.
  # A node that is short of quota asks for another's warm VMs in that one's Lease.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, delete, list, patch, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [peerpod-azure-sweep]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: peerpod-azure
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "peerpod.labels" (list $ "daemon") | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: peerpod-azure
subjects:
  - kind: ServiceAccount
    name: {{ include "peerpod.serviceAccount" . | quote }}
    namespace: {{ .Release.Namespace }}
