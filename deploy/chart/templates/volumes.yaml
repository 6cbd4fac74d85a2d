{{- if (.Values.volumes).enabled -}}
{{- $class := .Values.volumes.storageClass | default dict -}}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ include "peerpod.driver" . }}
  labels:
    {{- include "peerpod.labels" (list $ "volumes") | nindent 4 }}
spec:
  # A disk is attached to its pod's VM, and never to the node.
  attachRequired: false
  podInfoOnMount: true
  fsGroupPolicy: File
  volumeLifecycleModes: [Persistent]
{{- if ne (toString $class.create) "false" }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: peerpod-disk
  labels:
    {{- include "peerpod.labels" (list $ "volumes") | nindent 4 }}
provisioner: {{ include "peerpod.driver" . }}
reclaimPolicy: {{ $class.reclaimPolicy | default "Delete" }}
allowVolumeExpansion: true
# No disk depends on the node that its pod gets.
volumeBindingMode: Immediate
{{- with $class.parameters }}
parameters:
  {{- range $name, $value := . }}
  {{ quote $name }}: {{ include "peerpod.text" $value | quote }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
