# Three nodes. It needs the secrets `wardmq` and `wardmq-tls`, and your image. See docs/deployment.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: wardmq
  labels: { app.kubernetes.io/name: wardmq }
data:
  broker.toml: |
    # Every node has this file. docs/configuration.md describes the keys.
    [[listener]]
    protocol = "amqp"
    bind = "0.0.0.0:5671"
    tls = { cert = "/run/secrets/wardmq/tls.crt", key = "/run/secrets/wardmq/tls.key" }

    [[listener]]
    protocol = "http"
    bind = "0.0.0.0:15671"
    tls = { cert = "/run/secrets/wardmq/tls.crt", key = "/run/secrets/wardmq/tls.key" }

    [start]
    admin_password_file = "/run/secrets/wardmq/admin-password"
    apply_file = "apply.toml"

    [log]
    format = "json"
  apply.toml: |
    # Users, teams and queues, as in docs/git.md. A start applies this file if it has changed.
    format = 1

    [users.prometheus]
    token_file = "/run/secrets/wardmq/prometheus-token"
    scopes = ["metrics:get", "queues:get in *", "exchanges:get in *", "users:get"]
---
# For clients. It leads to ready pods, from within the Kubernetes cluster only.
apiVersion: v1
kind: Service
metadata:
  name: wardmq
  labels: { app.kubernetes.io/name: wardmq }
spec:
  selector: { app.kubernetes.io/name: wardmq }
  ports:
    - { name: amqps, port: 5671, targetPort: amqps }
    - { name: https, port: 15671, targetPort: https }
---
# A name for each pod, ready or not. Members must find each other to become ready, and Prometheus scrapes each.
apiVersion: v1
kind: Service
metadata:
  name: wardmq-nodes
  labels: { app.kubernetes.io/name: wardmq }
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: wardmq }
  ports:
    - { name: https, port: 15671, targetPort: https }
    - { name: cluster, port: 25672, targetPort: cluster }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: wardmq
  labels: { app.kubernetes.io/name: wardmq }
spec:
  # The members are listed below, so scaling this adds or removes none.
  replicas: 3
  # A cluster forms only once all members run, so no pod may wait for another to be ready.
  podManagementPolicy: Parallel
  # Cluster DNS may give a pod's old address for 30 s. A rolling restart waits that out before it stops the next.
  minReadySeconds: 30
  serviceName: wardmq-nodes
  selector:
    matchLabels: { app.kubernetes.io/name: wardmq }
  template:
    metadata:
      labels: { app.kubernetes.io/name: wardmq }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The broker takes at most 20 s to stop.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      affinity:
        podAntiAffinity:
          # Two members on one machine would fail together, and take the majority with them.
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app.kubernetes.io/name: wardmq }
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels: { app.kubernetes.io/name: wardmq }
      containers:
        - name: wardmq
          # Put your own here. No registry has this name, so nobody else's image can run with your secrets.
          image: registry.invalid/wardmq:0.1.0
          args: [serve]
          env:
            # Below the volume's top, which belongs to root and with some drivers is open to everyone.
            - { name: WARDMQ_DATA_DIR, value: /var/lib/wardmq/data }
            - name: WARDMQ_NODE_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - name: WARDMQ_CLUSTER_MEMBERS
              value: >-
                wardmq-0=wardmq-0.wardmq-nodes:25672,
                wardmq-1=wardmq-1.wardmq-nodes:25672,
                wardmq-2=wardmq-2.wardmq-nodes:25672
            # A pod's own name may not resolve yet when it starts.
            - { name: WARDMQ_CLUSTER_BIND, value: "0.0.0.0:25672" }
            - { name: WARDMQ_CLUSTER_SECRET_FILE, value: /run/secrets/wardmq/cluster-secret }
          ports:
            - { name: amqps, containerPort: 5671 }
            - { name: https, containerPort: 15671 }
            - { name: cluster, containerPort: 25672 }
          # Ten minutes, for recovery after a crash.
          startupProbe:
            httpGet: { scheme: HTTPS, port: https, path: /health/live }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: { scheme: HTTPS, port: https, path: /health/live }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # The broker waits up to 5 s for its disk before it answers.
          readinessProbe:
            httpGet: { scheme: HTTPS, port: https, path: /health/ready }
            periodSeconds: 5
            timeoutSeconds: 6
            failureThreshold: 2
          # Publishers are held back at 60% of the memory limit. A CPU limit would stall elections and confirms.
          resources:
            requests: { cpu: 500m, memory: 2Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/wardmq }
            - { name: config, mountPath: /etc/wardmq, readOnly: true }
            - { name: secrets, mountPath: /run/secrets/wardmq, readOnly: true }
      volumes:
        - name: config
          configMap: { name: wardmq }
        - name: secrets
          projected:
            # 0440: root owns the files, and the broker reads them through fsGroup.
            defaultMode: 288
            sources:
              - secret: { name: wardmq }
              - secret: { name: wardmq-tls }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
---
# A drain takes one member at a time, and waits until it has caught up again.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: wardmq
  labels: { app.kubernetes.io/name: wardmq }
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: wardmq }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: wardmq
  labels: { app.kubernetes.io/name: wardmq }
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: wardmq }
  policyTypes: [Ingress]
  ingress:
    # Add `from` to name those who may connect.
    - ports: [{ port: amqps }, { port: https }]
    - ports: [{ port: cluster }]
      from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: wardmq }
