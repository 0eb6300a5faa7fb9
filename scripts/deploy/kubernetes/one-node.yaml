# One node. It needs the secrets `wardmq` and `wardmq-tls`, and your image. See docs/deployment.md.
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
# A name for each pod, ready or not. Prometheus scrapes it.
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
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: wardmq
  labels: { app.kubernetes.io/name: wardmq }
spec:
  # A second replica would be a separate broker behind the same service.
  replicas: 1
  # It cannot be changed later, and three-nodes.yaml needs it.
  podManagementPolicy: Parallel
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
      containers:
        - name: wardmq
          # Put your own here. No registry has this name, so nobody else's image can run with your secrets.
          image: registry.invalid/wardmq:0.1.0
          args: [serve]
          env:
            # Below the volume's top, which belongs to root and with some drivers is open to everyone.
            - { name: WARDMQ_DATA_DIR, value: /var/lib/wardmq/data }
          ports:
            - { name: amqps, containerPort: 5671 }
            - { name: https, containerPort: 15671 }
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
          # Publishers are held back at 60% of the memory limit. A CPU limit would stall confirms.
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
# A drain may move the pod, and clients wait meanwhile. With 0, every drain waits until you delete the pod yourself.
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
