# One daemon a node. Set both images to the one that you built from the Containerfile.
apiVersion: v1
kind: Namespace
metadata:
  name: cordon
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: policy, namespace: cordon}
data:
  policy.toml: |
    [[limit]]
    cgroup = "/kubepods.slice"
    rate = "180 Gbit/s"
    device = "each"
    enforce = "observe"
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cordon, namespace: cordon}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: cordon}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cordon}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9477"}
    spec:
      hostPID: true
      hostNetwork: true
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      tolerations: [{operator: Exists}]
      initContainers:
        # Gives the node the gate, and the CDI spec that mounts it. Running jobs keep the copy that they have mapped.
        # Pods that a limit covers need the spec's device `limited`, and the others `all`.
        - name: install-gate
          image: cordon
          command: [sh, -ec]
          args:
            - |
              cordon unpack /host
              sed 's|"hostPath": "/usr/lib/cordon"|"hostPath": "/var/lib/cordon"|' /usr/share/cordon/cdi.json >/host/cdi/cordon.json
          volumeMounts:
            - {name: gate, mountPath: /host/lib/cordon}
            - {name: cdi, mountPath: /host/cdi}
      containers:
        - name: cordon
          image: cordon
          args: [daemon, --features, rdma, --policy, /etc/cordon/policy.d, --state-dir, /var/lib/cordon, --metrics, ":9477"]
          # Only a privileged container shares the node's cgroup namespace, and may write to its cgroups.
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          ports: [{name: metrics, containerPort: 9477}]
          readinessProbe:
            httpGet: {path: /metrics, port: metrics}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          volumeMounts:
            - {name: policy, mountPath: /etc/cordon/policy.d, readOnly: true}
            - {name: socket, mountPath: /run/cordon}
            - {name: state, mountPath: /var/lib/cordon}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
      volumes:
        - {name: policy, configMap: {name: policy}}
        - {name: socket, hostPath: {path: /run/cordon, type: DirectoryOrCreate}}
        # Not in the gate's folder, which pods mount.
        - {name: state, hostPath: {path: /var/lib/cordon-state, type: DirectoryOrCreate}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: gate, hostPath: {path: /var/lib/cordon, type: DirectoryOrCreate}}
        - {name: cdi, hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}}
