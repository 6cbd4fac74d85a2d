{{- /* `helm template` knows a cluster's version, but not its kinds. */}}
{{- $served := .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" }}
{{- $likely := and (not (include "peerpod.seesCluster" .)) (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) }}
{{- if and (or $served $likely) (ne (toString (.Values.admission).ownNodeOnly) "false") }}
{{- $vm := "'kata.peerpods.io/vm'" }}
{{- /* For each part of a Node, the keys that a daemon writes. */}}
{{- $parts := list
  (list "metadata" "?metadata" "'labels', 'annotations', 'managedFields', 'resourceVersion', 'generation'")
  (list "labels" "metadata.?labels" "'peerpod-azure/legacy-relay-done', 'peerpod-azure/warm'")
  (list "annotations" "metadata.?annotations" "'kata.peerpods.io/caa-owner'")
  (list "status" "?status" "'capacity', 'allocatable', 'conditions'")
  (list "capacity" "?status.?capacity" $vm)
  (list "allocatable" "?status.?allocatable" $vm)
-}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: peerpod-azure-own-node
  labels:
    {{- include "peerpod.labels" (list $ "daemon") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes, nodes/status]
        operations: [UPDATE]
  matchConditions:
    - name: is-the-daemon
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "peerpod.serviceAccount" . }}'
  variables:
    - name: is_own
      expression: >-
        object.metadata.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
    {{- range $when, $object := dict "new" "object" "old" "oldObject" }}
    {{- range $parts }}
    - name: {{ $when }}_{{ first . }}
      expression: dyn({{ $object }}).{{ index . 1 }}.orValue({})
    {{- end }}
    - name: {{ $when }}_conditions
      expression: dyn({{ $object }}).?status.?conditions.orValue([])
    {{- end }}
  validations:
    - expression: dyn(object).?spec.orValue({}) == dyn(oldObject).?spec.orValue({})
      message: peerpod-azure may not change a Node's spec
      reason: Forbidden
    {{- range $parts }}
    {{- $new := printf "variables.new_%s" (first .) }}
    {{- $old := printf "variables.old_%s" (first .) }}
    - expression: >-
        {{ $new }}.all(key, key in [{{ last . }}] || key in {{ $old }} && {{ $new }}[key] == {{ $old }}[key])
        && {{ $old }}.all(key, key in [{{ last . }}] || key in {{ $new }})
      message: peerpod-azure may change only what is its own in a Node's {{ first . }}
      reason: Forbidden
    {{- end }}
    - expression: >-
        variables.new_conditions.all(it, it.type == 'PeerPodsReady' || it in variables.old_conditions)
        && variables.old_conditions.all(it, it.type == 'PeerPodsReady' || it in variables.new_conditions)
      message: peerpod-azure may change only what is its own in a Node's conditions
      reason: Forbidden
    # The sweep closes a node that has lost its daemon. One that has a daemon opens itself again.
    - expression: >-
        variables.is_own || (
          {{- range list "labels" "annotations" }}
          variables.new_{{ . }}.all(key, key in variables.old_{{ . }} && variables.new_{{ . }}[key] == variables.old_{{ . }}[key]) &&
          {{- end }}
          {{- range list "capacity" "allocatable" }}
          !quantity(variables.new_{{ . }}[?{{ $vm }}].orValue('0')).isGreaterThan(quantity(variables.old_{{ . }}[?{{ $vm }}].orValue('0'))) &&
          {{- end }}
          variables.new_conditions.all(it, it in variables.old_conditions || it.status == 'False' && it.?reason.orValue('') == 'DaemonGone'))
      message: >-
        this token is not that of a pod on this Node, so it may only close the Node to peer pods
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: peerpod-azure-own-node
  labels:
    {{- include "peerpod.labels" (list $ "daemon") | nindent 4 }}
spec:
  policyName: peerpod-azure-own-node
  validationActions: [Deny]
{{- end }}
