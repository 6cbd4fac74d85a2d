apiVersion: v1
kind: Service
metadata:
  name: peerpod-azure
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "peerpod.labels" "daemon" | nindent 4 }}
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: {{ quote .Values.metrics.port }}
spec:
  clusterIP: None
  # An unready daemon's metrics are the ones that matter most.
  publishNotReadyAddresses: true
  selector:
    {{- include "peerpod.labels" "daemon" | nindent 4 }}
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
    {{- include "peerpod.labels" "daemon" | nindent 4 }}
    {{- with .Values.metrics.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "peerpod.labels" "daemon" | nindent 6 }}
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
    {{- include "peerpod.labels" "daemon" | nindent 4 }}
    {{- with .Values.metrics.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
