# All of eddyrec on one host. docs/docker.md says how to start it, and what of this has been run.
x-settings: &settings
  EDDYREC_KAFKA: kafka:19092
  EDDYREC_REDIS: redis://redis:6379/0
  EDDYREC_LOG_LEVEL: info

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-eddyrec: &eddyrec
  <<: *service
  build: .
  init: true
  environment: *settings
  volumes: ["kernels:/var/cache/eddyrec"]
  depends_on:
    kafka: {condition: service_healthy}
    redis: {condition: service_healthy}

x-check: &check
  interval: 15s
  timeout: 10s
  retries: 3
  start_period: 10m  # the first start compiles the models, and the servers may have much to load

services:
  kafka:
    <<: *service
    image: apache/kafka:4.4.0
    user: appuser
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    stop_grace_period: 30s
    healthcheck:
      <<: *check
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]

  redis:
    <<: *service
    image: redis:8.8.0
    user: redis
    command: [redis-server, --appendonly, "yes", --save, "", --maxmemory-policy, noeviction]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    stop_grace_period: 30s
    healthcheck:
      <<: *check
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]

  route:
    <<: *eddyrec
    command: [worker, --role, route]
    healthcheck: {<<: *check, test: [CMD, eddyrec, health, --role, route]}

  profile:
    <<: *eddyrec
    command: [worker, --role, profile]
    healthcheck: {<<: *check, test: [CMD, eddyrec, health, --role, profile]}

  learn:
    <<: *eddyrec
    command: [worker, --role, learn]
    healthcheck: {<<: *check, test: [CMD, eddyrec, health, --role, learn]}

  rank:
    <<: *eddyrec
    command: [worker, --role, rank]
    healthcheck: {<<: *check, test: [CMD, eddyrec, health, --role, rank]}

  train: &train
    <<: *eddyrec
    command: [worker, --role, train]
    healthcheck: {<<: *check, test: [CMD, eddyrec, health, --role, train]}

  train-gpu:
    <<: *train
    profiles: [gpu]
    environment:
      <<: *settings
      EDDYREC_MODEL__DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  api:
    <<: *eddyrec
    command: [serve, --host, 0.0.0.0]
    environment:
      <<: *settings
      EDDYREC_HTTP__ADMIN_KEYS: ${ADMIN_KEY:?the API needs a key. Put ADMIN_KEY in .env, as docs/docker.md shows}
      EDDYREC_HTTP__READ_KEYS: ${METRICS_KEY:?Prometheus needs a key. Put METRICS_KEY in .env, as docs/docker.md shows},${READ_KEYS:-}
      EDDYREC_HTTP__WRITE_KEYS: ${WRITE_KEYS:-}
    ports: ["127.0.0.1:8420:8420"]
    healthcheck:
      <<: *check
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8420/readyz', timeout=8)"]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    user: nobody
    # Its configuration cannot name a variable, so the key goes into a file in memory.
    entrypoint: [sh, -c, 'printenv METRICS_KEY > /run/eddyrec/key && exec prometheus "$$@"', sh]
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    environment:
      METRICS_KEY: ${METRICS_KEY:?Prometheus needs a key. Put METRICS_KEY in .env, as docs/docker.md shows}
    tmpfs: ["/run/eddyrec:mode=1777"]
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    <<: *service
    image: grafana/grafana:12.1.0
    user: "472"
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?Grafana needs a password. Put GRAFANA_PASSWORD in .env, as docs/docker.md shows}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/eddyrec.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on: [prometheus]
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  kafka:
  redis:
  kernels:
  prometheus:
  grafana:
