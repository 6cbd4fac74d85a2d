{{/* Names are fixed, because a node has one hypervisor socket and so a cluster has one release. */}}

{{- define "peerpod.labels" -}}
app.kubernetes.io/name: peerpod-azure
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "peerpod.relaySocket" -}}
/run/peerpod/relay.sock
{{- end }}

{{- define "peerpod.tag" -}}
{{ .Values.image.tag | default .Chart.AppVersion }}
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
{{- /* Helm reads numbers as floats, and would print a million as 1e+06. */}}
{{ $name }}: {{ kindIs "float64" $value | ternary (int64 $value) $value | quote }}
{{- end }}
{{- end }}

{{- define "peerpod.placement" -}}
{{- with .Values.nodeSelector }}
nodeSelector:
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
