apiVersion: v1
kind: ConfigMap
metadata:
  name: peer-pods-cm
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "peerpod.labels" (list $ "daemon") | nindent 4 }}
data:
  {{- include "peerpod.settings" . | nindent 2 }}
{{- with .Values.profiles }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: peerpod-azure-profiles
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "peerpod.labels" (list $ "daemon") | nindent 4 }}
data:
  # As JSON, in which Helm writes large numbers in full.
  profiles.yaml: |
    {{- dict "profiles" . | toPrettyJson | nindent 4 }}
{{- end }}
{{- if eq .Values.credentials.mode "clientSecret" }}
---
apiVersion: v1
kind: Secret
metadata:
  name: peer-pods-secret
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "peerpod.labels" (list $ "daemon") | nindent 4 }}
data:
  AZURE_CLIENT_ID: {{ b64enc .Values.credentials.clientId | quote }}
  AZURE_TENANT_ID: {{ b64enc .Values.credentials.tenantId | quote }}
  AZURE_CLIENT_SECRET: {{ b64enc .Values.credentials.clientSecret | quote }}
{{- end }}
