# Three nodes on one machine. They outlast the loss of a container, but not of the machine. See docs/deployment.md.
name: wardmq-cluster

x-node: &node
  image: wardmq
  # The image is built from ../Dockerfile, and never fetched from a registry under that name.
  pull_policy: never
  restart: unless-stopped
  # The broker takes at most 20 s to stop.
  stop_grace_period: 30s
  user: "10001:10001"
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Publishers are held back at 60% of this.
  mem_limit: 2g
  ulimits: { nofile: 65536 }
  logging: { driver: local }
  secrets:
    - { source: admin-password, target: /run/secrets/wardmq/admin-password }
    - { source: prometheus-token, target: /run/secrets/wardmq/prometheus-token }
    - { source: tls.crt, target: /run/secrets/wardmq/tls.crt }
    - { source: tls.key, target: /run/secrets/wardmq/tls.key }
    - { source: cluster-secret, target: /run/secrets/wardmq/cluster-secret }
  healthcheck:
    test: [CMD, wardmq, cluster, status]
    interval: 10s
    timeout: 10s
    start_period: 10m

x-cluster: &cluster
  WARDMQ_CLUSTER_MEMBERS: wardmq-0=wardmq-0:25672,wardmq-1=wardmq-1:25672,wardmq-2=wardmq-2:25672
  WARDMQ_CLUSTER_BIND: 0.0.0.0:25672
  WARDMQ_CLUSTER_SECRET_FILE: /run/secrets/wardmq/cluster-secret

# Remove the address from `ports` to serve other machines. The cluster's own port is not published.
services:
  wardmq-0:
    <<: *node
    environment: { <<: *cluster, WARDMQ_NODE_NAME: wardmq-0 }
    volumes: ["data-0:/var/lib/wardmq", "./config:/etc/wardmq:ro"]
    ports: ["127.0.0.1:5671:5671", "127.0.0.1:15671:15671"]
  wardmq-1:
    <<: *node
    environment: { <<: *cluster, WARDMQ_NODE_NAME: wardmq-1 }
    volumes: ["data-1:/var/lib/wardmq", "./config:/etc/wardmq:ro"]
    ports: ["127.0.0.1:5681:5671", "127.0.0.1:15681:15671"]
  wardmq-2:
    <<: *node
    environment: { <<: *cluster, WARDMQ_NODE_NAME: wardmq-2 }
    volumes: ["data-2:/var/lib/wardmq", "./config:/etc/wardmq:ro"]
    ports: ["127.0.0.1:5691:5671", "127.0.0.1:15691:15671"]

volumes:
  data-0:
  data-1:
  data-2:

secrets:
  admin-password: { file: ./secrets/admin-password }
  prometheus-token: { file: ./secrets/prometheus-token }
  tls.crt: { file: ./secrets/tls.crt }
  tls.key: { file: ./secrets/tls.key }
  cluster-secret: { file: ./secrets/cluster-secret }
