apiVersion: v1
kind: Service
metadata:
  name: peerpod-azure
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "peerpod.labels" (list $ "daemon") | nindent 4 }}
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: {{ quote .Values.metrics.port }}
spec:
  clusterIP: None
  # An unready daemon's metrics are the ones that matter most.
  publishNotReadyAddresses: true
  selector:
    {{- include "peerpod.selector" "daemon" | nindent 4 }}
  ports:
    - name: metrics
      port: {{ .Values.metrics.port }}
{{- if .Values.metrics.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: peerpod-azure
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "peerpod.labels" (list $ "daemon" .Values.metrics.labels) | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "peerpod.selector" "daemon" | nindent 6 }}
  endpoints:
    - port: metrics
{{- end }}
{{- if .Values.metrics.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: peerpod-azure
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "peerpod.labels" (list $ "daemon" .Values.metrics.labels) | nindent 4 }}
spec:
  {{- $page := "docs/operate/runbooks.md" }}
  {{- .Files.Get "files/alerts.yaml" | replace $page (.Values.metrics.runbookUrl | default $page) | trim | nindent 2 }}
{{- end }}
{{- if .Values.metrics.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: peerpod-azure-dashboard
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "peerpod.labels" (list $ "daemon" (dict "grafana_dashboard" "1")) | nindent 4 }}
data:
  peerpod-azure.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
