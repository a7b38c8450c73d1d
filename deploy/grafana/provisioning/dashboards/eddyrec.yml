apiVersion: 1
providers:
  - name: eddyrec
    type: file
    options:
      path: /etc/grafana/dashboards
