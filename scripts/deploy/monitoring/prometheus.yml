# An example for Prometheus. See docs/monitoring.md.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: wardmq
    authorization:
      credentials_file: wardmq.token
    static_configs:
      # Of a cluster, list every node.
      - targets: ["127.0.0.1:15672"]
