{{/* Names are fixed, because a node has one hypervisor socket and so a cluster has one release. */}}

{{/* Takes a component. A DaemonSet's selector cannot change, so no value may add to it. */}}
{{- define "peerpod.selector" -}}
app.kubernetes.io/name: peerpod-azure
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes a list: the root, a component, and any maps of further labels. The later map wins. */}}
{{- define "peerpod.labels" -}}
{{- include "peerpod.selector" (index . 1) }}
{{- $labels := dict }}
{{- range $map := prepend (slice . 2) (first .).Values.commonLabels }}
{{- range $name, $value := $map }}
{{- $_ := set $labels $name $value }}
{{- end }}
{{- end }}
{{- with $labels }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* After `helm upgrade --reuse-values`, a value that is newer than the stored ones has no default. */}}
{{- define "peerpod.serviceAccount" -}}
{{ (.Values.serviceAccount).name | default "peerpod-azure" }}
{{- end }}

{{- define "peerpod.createsServiceAccount" -}}
{{ if ne (toString (.Values.serviceAccount).create) "false" }}true{{ end }}
{{- end }}

{{/* Not empty when Helm can see the cluster, which it cannot under `helm template`. */}}
{{- define "peerpod.seesCluster" -}}
{{ if lookup "v1" "Namespace" "" "kube-system" }}true{{ end }}
{{- end }}

{{- define "peerpod.relaySocket" -}}
/run/peerpod/relay.sock
{{- end }}

{{- define "peerpod.image" -}}
{{- if .Values.image.digest -}}
{{ .Values.image.repository }}@{{ .Values.image.digest }}
{{- else -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}
{{- end }}

{{/* A setting as a variable holds it: a list is `a,b`, and a map is `a=1,b=2`. */}}
{{- define "peerpod.text" -}}
{{- $items := list }}
{{- if kindIs "slice" . }}
  {{- range . }}
    {{- $items = append $items (include "peerpod.text" .) }}
  {{- end }}
{{- else if kindIs "map" . }}
  {{- range $name, $value := . }}
    {{- $items = append $items (printf "%s=%s" $name (include "peerpod.text" $value)) }}
  {{- end }}
{{- else }}
  {{- /* Helm reads numbers as floats, and but for JSON would print a million as 1e+06. */}}
  {{- $items = list (kindIs "string" . | ternary . (toJson .)) }}
{{- end }}
{{- join "," $items }}
{{- end }}

{{/* The ConfigMap's data. peerpod-ctrl reads CLOUD_PROVIDER from it. */}}
{{- define "peerpod.settings" -}}
CLOUD_PROVIDER: azure
{{- if eq .Values.credentials.mode "managedIdentity" }}
AZURE_USE_MANAGED_IDENTITY: "true"
{{- with .Values.credentials.clientId }}
AZURE_CLIENT_ID: {{ quote . }}
{{- end }}
{{- end }}
{{- range $name, $value := .Values.settings }}
{{- /* SUBNET_ID is empty where AZURE_SUBNET_ID stands for it. */}}
{{- if not (or (kindIs "invalid" $value) (and (eq $name "SUBNET_ID") (not $value))) }}
{{ $name }}: {{ include "peerpod.text" $value | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- define "peerpod.placement" -}}
{{- with .Values.nodeSelector }}
nodeSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.affinity }}
affinity:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- include "peerpod.pullSecrets" . }}
{{- end }}

{{- define "peerpod.pullSecrets" -}}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes the hook's weight. A pod that has refused stays, for its log, until the next attempt. */}}
{{- define "peerpod.preDelete" -}}
helm.sh/hook: pre-delete
helm.sh/hook-weight: {{ quote . }}
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- define "peerpod.driver" -}}
disk.csi.peerpod-azure
{{- end }}

{{/* Empty unless the daemon serves volumes. */}}
{{- define "peerpod.kubeletDir" -}}
{{ if (.Values.volumes).enabled }}{{ .Values.volumes.kubeletDir | default "/var/lib/kubelet" | clean }}{{ end }}
{{- end }}
