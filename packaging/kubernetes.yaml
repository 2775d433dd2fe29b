# Runs Headgate on every node, and sends the logs of the node's pods to Loki.
# Set the image and Loki's address, and then run: kubectl apply -f packaging/kubernetes.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: headgate
  labels:
    # The stricter levels forbid reading a folder of the node.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata: { name: headgate, namespace: headgate }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: headgate }
rules:
  - { apiGroups: [""], resources: [pods], verbs: [list, watch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: headgate }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: headgate }
subjects:
  - { kind: ServiceAccount, name: headgate, namespace: headgate }
---
# Each daemon reloads by itself once kubelet has brought it an edit of this, which takes up to a minute.
apiVersion: v1
kind: ConfigMap
metadata: { name: headgate, namespace: headgate }
data:
  pods.yaml: |
    daemon:
      listen: 0.0.0.0:9640
      # Without this there would be one for each core of the node.
      workers: 2
      # Keyed state must move to disk well before the container's memory limit.
      state_memory: 128MiB
      plugin_dir: /usr/lib/headgate
    sources:
      pods:
        type: kubernetes
        # Headgate's own log tells of failures to send, and sending those would feed them.
        exclude: /var/log/pods/headgate_*/**
    sinks:
      loki:
        type: loki
        from: pods
        url: http://loki.monitoring.svc:3100
        labels:
          namespace: "{{ kubernetes.namespace }}"
          container: "{{ kubernetes.container }}"
          stream: "{{ stream }}"
        line: message
        # Kubelet deletes old logs, so an outage of Loki must not stop the reading.
        buffer: { when_full: disk }
        max_spill: 1GiB
---
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: headgate, namespace: headgate }
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: headgate }
  # Two daemons cannot share one data folder, so the old pod stops before the new one starts.
  updateStrategy:
    rollingUpdate: { maxSurge: 0, maxUnavailable: 10% }
  template:
    metadata:
      labels: { app.kubernetes.io/name: headgate }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9640" }
    spec:
      serviceAccountName: headgate
      # A service named `headgate` would otherwise add variables that start with HEADGATE_, as the daemon's options do.
      enableServiceLinks: false
      tolerations:
        - operator: Exists
      # This is longer than the daemon's `shutdown_timeout`.
      terminationGracePeriodSeconds: 40
      containers:
        - name: headgate
          image: headgate
          imagePullPolicy: IfNotPresent
          env:
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
          ports:
            - { name: http, containerPort: 9640 }
          readinessProbe:
            httpGet: { path: /ready, port: http }
          livenessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: { cpu: 50m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            # Only root may read the pods' logs. As their owner it needs no capability for that.
            runAsUser: 0
            runAsGroup: 0
            capabilities: { drop: [ALL] }
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: config, mountPath: /etc/headgate, readOnly: true }
            - { name: pod-logs, mountPath: /var/log/pods, readOnly: true }
            - { name: data, mountPath: /var/lib/headgate }
            - { name: run, mountPath: /run/headgate }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: headgate } }
        - { name: pod-logs, hostPath: { path: /var/log/pods } }
        # The positions and the buffer stay on the node when the pod is replaced.
        - { name: data, hostPath: { path: /var/lib/headgate, type: DirectoryOrCreate } }
        - { name: run, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
