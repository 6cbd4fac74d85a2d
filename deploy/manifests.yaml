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
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, delete, list, patch]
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
