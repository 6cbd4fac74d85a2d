{{- if ne (toString (.Values.runtimeClass).create) "false" -}}
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: peerpod
  labels:
    {{- include "peerpod.labels" (list $ "daemon") | nindent 4 }}
handler: kata-remote
# The scheduler, kubelet and quotas all count a pod's overhead.
overhead:
  podFixed:
    kata.peerpods.io/vm: "1"
{{- with (.Values.runtimeClass).scheduling }}
scheduling:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
