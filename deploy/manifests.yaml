# Written by deploy/render from the Helm chart. To use it, replace the words in capitals in the
# ConfigMap's values, the service account's annotation and the images.
---
apiVersion: v1
kind: Namespace
metadata:
  name: peerpod-azure
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "peerpod-azure"
  namespace: peerpod-azure
  labels:
    app.kubernetes.io/name: peerpod-azure
    app.kubernetes.io/component: daemon
  annotations:
    azure.workload.identity/client-id: "CLIENT_ID"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: peer-pods-cm
  namespace: peerpod-azure
  labels:
    app.kubernetes.io/name: peerpod-azure
    app.kubernetes.io/component: daemon
data:
  CLOUD_PROVIDER: azure
  AZURE_IMAGE_ID: "/CommunityGalleries/GALLERY/Images/IMAGE/Versions/VERSION"
  AZURE_REGION: "eastus"
  AZURE_RESOURCE_GROUP: "VM_RESOURCE_GROUP"
  AZURE_SUBSCRIPTION_ID: "SUBSCRIPTION_ID"
  SUBNET_ID: "/subscriptions/SUBSCRIPTION_ID/resourceGroups/NETWORK_RESOURCE_GROUP/providers/Microsoft.Network/virtualNetworks/NETWORK/subnets/peerpods"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: peerpod-azure
  labels:
    app.kubernetes.io/name: peerpod-azure
    app.kubernetes.io/component: daemon
rules:
  # Advertise the capacity and the condition, and name their owner. The sweep lists nodes.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  # Read a sandbox's pod, and follow those of the node. The sweep lists the pods of deleted nodes.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  # Tell which of a pod's claims are direct volumes.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  # Read pull secrets, by name only.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  # Refuse a pod that would run past its namespace's quota.
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list]
  # A repeated event adds to the count of the first.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # Its UID identifies the cluster.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # The sweep lists them to find that of a warm VM, whose tags name no namespace.
  - apiGroups: [confidentialcontainers.org]
    resources: [peerpods]
    verbs: [create, list, patch]
  # Some clusters ask for this before a PeerPod may block its owner's deletion.
  - apiGroups: [""]
    resources: [pods/finalizers]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: peerpod-azure
  labels:
    app.kubernetes.io/name: peerpod-azure
    app.kubernetes.io/component: daemon
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: peerpod-azure
subjects:
  - kind: ServiceAccount
    name: "peerpod-azure"
    namespace: peerpod-azure
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: peerpod-azure
  namespace: peerpod-azure
  labels:
    app.kubernetes.io/name: peerpod-azure
    app.kubernetes.io/component: daemon
rules:
  # Each node reports in a Lease named after it, and RBAC has no patterns for names.
  # The sweep finds the nodes that no longer report, and deletes their Leases.
  # A node that is short of quota asks for another's warm VMs in that one's Lease.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, delete, list, patch, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [peerpod-azure-sweep]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: peerpod-azure
  namespace: peerpod-azure
  labels:
    app.kubernetes.io/name: peerpod-azure
    app.kubernetes.io/component: daemon
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: peerpod-azure
subjects:
  - kind: ServiceAccount
    name: "peerpod-azure"
    namespace: peerpod-azure
---
apiVersion: v1
kind: Service
metadata:
  name: peerpod-azure
  namespace: peerpod-azure
  labels:
    app.kubernetes.io/name: peerpod-azure
    app.kubernetes.io/component: daemon
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "8001"
spec:
  clusterIP: None
  # An unready daemon's metrics are the ones that matter most.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: peerpod-azure
    app.kubernetes.io/component: daemon
  ports:
    - name: metrics
      port: 8001
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: peerpod-azure
  namespace: peerpod-azure
  labels:
    app.kubernetes.io/name: peerpod-azure
    app.kubernetes.io/component: daemon
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: peerpod-azure
      app.kubernetes.io/component: daemon
  # The new daemon passes its preflight beside the old one, so bad settings only stall the rollout.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: peerpod-azure
        app.kubernetes.io/component: daemon
        azure.workload.identity/use: "true"
      annotations:
        checksum/settings: bca2f748a84772c38099a808571df57c26b089d68a82ffa182183b8030aafb12
        checksum/credentials: b313573b26108ae838f8e8a4e3b019d2d56699a5b096d6d8c337eb98c9532340
        cluster-autoscaler.kubernetes.io/enable-ds-eviction: "false"
    spec:
      serviceAccountName: "peerpod-azure"
      priorityClassName: "system-node-critical"
      hostNetwork: true
      # The node's resolver, so that deleting VMs does not depend on the cluster's DNS.
      dnsPolicy: Default
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      nodeSelector:
        kubernetes.io/os: linux
      containers:
        # No ports are declared: on the host network they become host ports, and the new pod of a
        # rollout could never be scheduled beside the old one.
        - name: daemon
          image: REGISTRY/peerpod-azure:0.3.0
          imagePullPolicy: IfNotPresent
          command: [peerpod-azure, serve]
          envFrom:
            - configMapRef:
                name: peer-pods-cm
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: POD_UID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.uid
            - name: METRICS_ADDR
              value: 0.0.0.0:8001
            - name: PROBE_SOCKET
              value: /run/probe/probe.sock
            - name: RELAY_SOCKET
              value: /run/peerpod/relay.sock
            - name: LEGACY_RELAY_LABEL
              value: "true"
          # On the shared probe port, the old daemon would answer for the new one.
          startupProbe:
            exec:
              command: [peerpod-azure, probe, startup]
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          readinessProbe:
            exec:
              command: [peerpod-azure, probe, readyz]
            periodSeconds: 10
            timeoutSeconds: 5
          livenessProbe:
            exec:
              command: [peerpod-azure, probe, healthz]
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests:
              cpu: 50m
              memory: 64Mi
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
              # To build tunnels, and to enter pods' network namespaces.
              add: [NET_ADMIN, SYS_ADMIN]
          volumeMounts:
            - name: peerpod
              mountPath: /run/peerpod
            - name: netns
              mountPath: /run/netns
              mountPropagation: HostToContainer
            - name: direct-volumes
              mountPath: /run/kata-containers/shared/direct-volumes
              readOnly: true
            - name: probe
              mountPath: /run/probe
      volumes:
        - name: peerpod
          hostPath:
            path: /run/peerpod
            type: DirectoryOrCreate
        - name: netns
          hostPath:
            path: /run/netns
            type: DirectoryOrCreate
        - name: direct-volumes
          hostPath:
            path: /run/kata-containers/shared/direct-volumes
            type: DirectoryOrCreate
        - name: probe
          emptyDir: {}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: peerpod-azure-relay
  namespace: peerpod-azure
  labels:
    app.kubernetes.io/name: peerpod-azure
    app.kubernetes.io/component: relay
  annotations:
    peerpod-azure/legacy-relay-done: "true"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: peerpod-azure
      app.kubernetes.io/component: relay
  updateStrategy:
    type: OnDelete
  template:
    metadata:
      annotations:
        cluster-autoscaler.kubernetes.io/enable-ds-eviction: "false"
      labels:
        app.kubernetes.io/component: relay
        app.kubernetes.io/name: peerpod-azure
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: peerpod-azure/legacy-relay-done
                operator: NotIn
                values:
                - "true"
      automountServiceAccountToken: false
      containers:
      - command:
        - peerpod-azure
        - relay
        - --stay-for-daemon
        env:
        - name: RELAY_SOCKET
          value: /run/peerpod/relay.sock
        - name: LOG_FORMAT
          value: text
        image: REGISTRY/peerpod-azure:0.3.0
        imagePullPolicy: IfNotPresent
        name: relay
        resources:
          requests:
            cpu: 20m
            memory: 32Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsUser: 0
          seccompProfile:
            type: RuntimeDefault
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /run/peerpod
          name: peerpod
      enableServiceLinks: false
      hostNetwork: true
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 31536000
      volumes:
      - hostPath:
          path: /run/peerpod
          type: DirectoryOrCreate
        name: peerpod
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: peerpod-azure-relays
  namespace: peerpod-azure
  labels:
    app.kubernetes.io/name: peerpod-azure
    app.kubernetes.io/component: relay
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: peerpod-azure
      app.kubernetes.io/component: relay
      peerpod-azure/daemon-set: peerpod-azure-relays
  # Without a surge, a pod that is terminating gets no replacement until it has gone.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      annotations:
        cluster-autoscaler.kubernetes.io/enable-ds-eviction: "false"
      labels:
        app.kubernetes.io/component: relay
        app.kubernetes.io/name: peerpod-azure
        peerpod-azure/daemon-set: peerpod-azure-relays
    spec:
      automountServiceAccountToken: false
      containers:
      - command:
        - peerpod-azure
        - relay
        - --stay-for-daemon
        env:
        - name: RELAY_SOCKET
          value: /run/peerpod/relay.sock
        - name: LOG_FORMAT
          value: text
        image: REGISTRY/peerpod-azure:0.3.0
        imagePullPolicy: IfNotPresent
        name: relay
        resources:
          requests:
            cpu: 20m
            memory: 32Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
          runAsUser: 0
          seccompProfile:
            type: RuntimeDefault
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /run/peerpod
          name: peerpod
      enableServiceLinks: false
      hostNetwork: true
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 31536000
      volumes:
      - hostPath:
          path: /run/peerpod
          type: DirectoryOrCreate
        name: peerpod
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: peerpod
  labels:
    app.kubernetes.io/name: peerpod-azure
    app.kubernetes.io/component: daemon
handler: kata-remote
# The scheduler, kubelet and quotas all count a pod's overhead.
overhead:
  podFixed:
    kata.peerpods.io/vm: "1"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: peerpod-azure-own-node
  labels:
    app.kubernetes.io/name: peerpod-azure
    app.kubernetes.io/component: daemon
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
      expression: request.userInfo.username == 'system:serviceaccount:peerpod-azure:peerpod-azure'
  variables:
    - name: is_own
      expression: >-
        object.metadata.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
    - name: new_metadata
      expression: dyn(object).?metadata.orValue({})
    - name: new_labels
      expression: dyn(object).metadata.?labels.orValue({})
    - name: new_annotations
      expression: dyn(object).metadata.?annotations.orValue({})
    - name: new_status
      expression: dyn(object).?status.orValue({})
    - name: new_capacity
      expression: dyn(object).?status.?capacity.orValue({})
    - name: new_allocatable
      expression: dyn(object).?status.?allocatable.orValue({})
    - name: new_conditions
      expression: dyn(object).?status.?conditions.orValue([])
    - name: old_metadata
      expression: dyn(oldObject).?metadata.orValue({})
    - name: old_labels
      expression: dyn(oldObject).metadata.?labels.orValue({})
    - name: old_annotations
      expression: dyn(oldObject).metadata.?annotations.orValue({})
    - name: old_status
      expression: dyn(oldObject).?status.orValue({})
    - name: old_capacity
      expression: dyn(oldObject).?status.?capacity.orValue({})
    - name: old_allocatable
      expression: dyn(oldObject).?status.?allocatable.orValue({})
    - name: old_conditions
      expression: dyn(oldObject).?status.?conditions.orValue([])
  validations:
    - expression: dyn(object).?spec.orValue({}) == dyn(oldObject).?spec.orValue({})
      message: peerpod-azure may not change a Node's spec
      reason: Forbidden
    - expression: >-
        variables.new_metadata.all(key, key in ['labels', 'annotations', 'managedFields', 'resourceVersion', 'generation'] || key in variables.old_metadata && variables.new_metadata[key] == variables.old_metadata[key])
        && variables.old_metadata.all(key, key in ['labels', 'annotations', 'managedFields', 'resourceVersion', 'generation'] || key in variables.new_metadata)
      message: peerpod-azure may change only what is its own in a Node's metadata
      reason: Forbidden
    - expression: >-
        variables.new_labels.all(key, key in ['peerpod-azure/legacy-relay-done', 'peerpod-azure/warm'] || key in variables.old_labels && variables.new_labels[key] == variables.old_labels[key])
        && variables.old_labels.all(key, key in ['peerpod-azure/legacy-relay-done', 'peerpod-azure/warm'] || key in variables.new_labels)
      message: peerpod-azure may change only what is its own in a Node's labels
      reason: Forbidden
    - expression: >-
        variables.new_annotations.all(key, key in ['kata.peerpods.io/caa-owner'] || key in variables.old_annotations && variables.new_annotations[key] == variables.old_annotations[key])
        && variables.old_annotations.all(key, key in ['kata.peerpods.io/caa-owner'] || key in variables.new_annotations)
      message: peerpod-azure may change only what is its own in a Node's annotations
      reason: Forbidden
    - expression: >-
        variables.new_status.all(key, key in ['capacity', 'allocatable', 'conditions'] || key in variables.old_status && variables.new_status[key] == variables.old_status[key])
        && variables.old_status.all(key, key in ['capacity', 'allocatable', 'conditions'] || key in variables.new_status)
      message: peerpod-azure may change only what is its own in a Node's status
      reason: Forbidden
    - expression: >-
        variables.new_capacity.all(key, key in ['kata.peerpods.io/vm'] || key in variables.old_capacity && variables.new_capacity[key] == variables.old_capacity[key])
        && variables.old_capacity.all(key, key in ['kata.peerpods.io/vm'] || key in variables.new_capacity)
      message: peerpod-azure may change only what is its own in a Node's capacity
      reason: Forbidden
    - expression: >-
        variables.new_allocatable.all(key, key in ['kata.peerpods.io/vm'] || key in variables.old_allocatable && variables.new_allocatable[key] == variables.old_allocatable[key])
        && variables.old_allocatable.all(key, key in ['kata.peerpods.io/vm'] || key in variables.new_allocatable)
      message: peerpod-azure may change only what is its own in a Node's allocatable
      reason: Forbidden
    - expression: >-
        variables.new_conditions.all(it, it.type == 'PeerPodsReady' || it in variables.old_conditions)
        && variables.old_conditions.all(it, it.type == 'PeerPodsReady' || it in variables.new_conditions)
      message: peerpod-azure may change only what is its own in a Node's conditions
      reason: Forbidden
    # The sweep closes a node that has lost its daemon. One that has a daemon opens itself again.
    - expression: >-
        variables.is_own || (
          variables.new_labels.all(key, key in variables.old_labels && variables.new_labels[key] == variables.old_labels[key]) &&
          variables.new_annotations.all(key, key in variables.old_annotations && variables.new_annotations[key] == variables.old_annotations[key]) &&
          !quantity(variables.new_capacity[?'kata.peerpods.io/vm'].orValue('0')).isGreaterThan(quantity(variables.old_capacity[?'kata.peerpods.io/vm'].orValue('0'))) &&
          !quantity(variables.new_allocatable[?'kata.peerpods.io/vm'].orValue('0')).isGreaterThan(quantity(variables.old_allocatable[?'kata.peerpods.io/vm'].orValue('0'))) &&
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
    app.kubernetes.io/name: peerpod-azure
    app.kubernetes.io/component: daemon
spec:
  policyName: peerpod-azure-own-node
  validationActions: [Deny]
