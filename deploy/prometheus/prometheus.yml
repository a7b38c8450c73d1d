global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # Every HTTP server reports the whole system, so the workers need no port. The rules expect one job for a system.
  - job_name: eddyrec
    authorization:
      credentials_file: /run/eddyrec/key
    static_configs:
      - targets: ["api:8420"]
