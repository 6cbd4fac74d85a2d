{{- /*
The relay of release 0.2.0 exits at once on SIGTERM, which ends its pods. So its DaemonSet stays and
replaces no pod, and each node's daemon takes its node out with a label once that relay is empty.
*/}}
{{- with $value := include "peerpod.legacyRelayLabel" . }}
{{- $label := "peerpod-azure/legacy-relay-done" }}
{{- $pod := include "peerpod.relayPod" $ | fromYaml }}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $terms := dig "affinity" "nodeAffinity" $required "nodeSelectorTerms" (list (dict)) $pod.spec }}
{{- range $term := $terms }}
{{- $notDone := dict "key" $label "operator" "NotIn" "values" (list $value) }}
{{- $_ := set $term "matchExpressions" (append ($term.matchExpressions | default list) $notDone) }}
{{- end }}
{{- $affinity := dict "nodeAffinity" (dict $required (dict "nodeSelectorTerms" $terms)) }}
{{- $_ := mergeOverwrite $pod.spec (dict "affinity" $affinity) -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: peerpod-azure-relay
  namespace: {{ $.Release.Namespace }}
  labels:
    {{- include "peerpod.labels" (list $ "relay") | nindent 4 }}
  annotations:
    {{ $label }}: {{ quote $value }}
spec:
  selector:
    matchLabels:
      {{- include "peerpod.selector" "relay" | nindent 6 }}
  updateStrategy:
    type: OnDelete
  template:
    {{- toYaml $pod | nindent 4 }}
{{- end }}
