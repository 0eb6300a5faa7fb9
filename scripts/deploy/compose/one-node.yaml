# One node. See docs/deployment.md.
name: wardmq

services:
  wardmq:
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
    healthcheck:
      test: [CMD, wardmq, status]
      interval: 10s
      timeout: 10s
      start_period: 10m
    volumes: ["data:/var/lib/wardmq", "./config:/etc/wardmq:ro"]
    # Remove the address to serve other machines.
    ports: ["127.0.0.1:5671:5671", "127.0.0.1:15671:15671"]

volumes:
  data:

secrets:
  admin-password: { file: ./secrets/admin-password }
  prometheus-token: { file: ./secrets/prometheus-token }
  tls.crt: { file: ./secrets/tls.crt }
  tls.key: { file: ./secrets/tls.key }
