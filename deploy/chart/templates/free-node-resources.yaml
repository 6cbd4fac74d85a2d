{{- if (.Values.admission).freeNodeResources -}}
{{- $api := "" }}
{{- range list "v1alpha1" "v1beta1" "v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}
{{- $api = printf "admissionregistration.k8s.io/%s" . }}
{{- end }}
{{- end }}
{{- if not $api }}
{{- fail "admission.freeNodeResources needs the MutatingAdmissionPolicy API, which this cluster does not serve. Turn the value off, and install cloud-api-adaptor's peer-pods webhook in its place. For `helm template`, add --api-versions admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" }}
{{- end -}}
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicy
metadata:
  name: peerpod-azure-free-node-resources
  labels:
    {{- include "peerpod.labels" (list $ "daemon") | nindent 4 }}
spec:
  # A pod that keeps its requests still runs as it was written.
  failurePolicy: Ignore
  # For the containers that a webhook adds. Their requests are added to the annotations.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [CREATE]
  matchConditions:
    - name: is-a-peer-pod
      expression: object.spec.?runtimeClassName.orValue('') in ['peerpod', 'kata-remote']
    # Kubernetes derives those and the containers' requests from each other.
    - name: has-no-resources-of-its-own
      expression: "!has(object.spec.resources)"
    # It would read 0.
    - name: does-not-read-its-requests
      expression: >-
        !(object.spec.containers + object.spec.?initContainers.orValue([])).exists(c, c.?env.orValue([])
          .exists(it, it.?valueFrom.?resourceFieldRef.?resource.orValue('').startsWith('requests.')))
        && !object.spec.?volumes.orValue([]).exists(v, ([v] + v.?projected.?sources.orValue([]))
          .exists(source, source.?downwardAPI.?items.orValue([])
            .exists(it, it.?resourceFieldRef.?resource.orValue('').startsWith('requests.'))))
  {{- $resources := list (dict "name" "cpu" "scale" "1000.0" "unit" "m") (dict "name" "memory" "scale" "1.0" "unit" "") }}
  variables:
    - name: init
      expression: object.spec.?initContainers.orValue([])
    {{- range $resources }}
    {{- $request := printf "int(quantity(c.?resources.?requests.?%s.orValue('0')).asApproximateFloat() * %s + 0.5)" .name .scale }}
    - name: sidecars_{{ .name }}
      expression: >-
        variables.init.map(c, c.?restartPolicy.orValue('') == 'Always' ? {{ $request }} : 0)
    # Kubernetes' own sum: an init container runs beside the sidecars that come before it.
    - name: {{ .name }}
      expression: >-
        ([(variables.sidecars_{{ .name }} + object.spec.containers.map(c, {{ $request }})).sum()]
          + variables.init.transformList(i, c, {{ $request }}
            + variables.sidecars_{{ .name }}.transformList(j, amount, j < i ? amount : 0).sum())).max()
    - name: moved_{{ .name }}
      expression: >-
        int(quantity(object.metadata.?annotations[?'peerpod-azure/{{ .name }}'].orValue('0'))
          .asApproximateFloat() * {{ .scale }} + 0.5)
    {{- end }}
  # Limits stay: the guest enforces them, and the shim passes them on.
  mutations:
    {{- range $resources }}
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.{{ .name }} == 0 ? [] :
            (has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}])
            + [JSONPatch{op: 'add', path: '/metadata/annotations/peerpod-azure~1{{ .name }}',
                value: string(variables.{{ .name }} + variables.moved_{{ .name }}) + '{{ .unit }}'}]
            + object.spec.containers.transformList(i, c, c.?resources.?requests.?{{ .name }}.hasValue(),
                JSONPatch{op: 'replace', path: '/spec/containers/' + string(i) + '/resources/requests/{{ .name }}', value: '0'})
            + variables.init.transformList(i, c, c.?resources.?requests.?{{ .name }}.hasValue(),
                JSONPatch{op: 'replace', path: '/spec/initContainers/' + string(i) + '/resources/requests/{{ .name }}', value: '0'})
    {{- end }}
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: peerpod-azure-free-node-resources
  labels:
    {{- include "peerpod.labels" (list $ "daemon") | nindent 4 }}
spec:
  policyName: peerpod-azure-free-node-resources
{{- end }}
