{{- if .Values.relay.tag }}
{{- fail "relay.tag is no longer used: the relay runs the daemon's image, and an upgrade replaces it under running pods. Remove the value" }}
{{- end }}
{{- if and (not .Values.image.digest) (regexMatch `^v?0\.[12]\.\d+$` (toString .Values.image.tag)) }}
{{- fail "image.tag names a release that is older than this chart, whose relay it cannot run. Remove the value; to go back, use helm rollback" }}
{{- end }}
{{- $active := list "peerpod-azure-relay" }}
{{- if .Values.relay.enabled }}
{{- $name := include "peerpod.relayName" . }}
{{- $active = append $active $name }}
---
{{ include "peerpod.relayDaemonSet" (list . $name (include "peerpod.relayPod" . | fromYaml)) }}
{{- end }}

{{- /*
A former DaemonSet stays while it has pods, because `kubectl drain` refuses a pod whose DaemonSet is
missing. It matches no node, so its relays get SIGTERM.
*/}}
{{- range $name := include "peerpod.relaysWithPods" . | splitList " " | compact }}
{{- if not (has $name $active) }}
{{- $pod := include "peerpod.relayPod" $ | fromYaml }}
{{- $_ := set $pod.spec "nodeSelector" (dict "peerpod-azure/no-such-node" "true") }}
---
{{ include "peerpod.relayDaemonSet" (list $ $name $pod) }}
{{- end }}
{{- end }}
