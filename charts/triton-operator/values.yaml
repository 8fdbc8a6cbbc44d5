# The operator's image, which server pods also run as their agent. None is published: build the
# Dockerfile and push it to a registry of your own.
image:
  repository: triton-operator
  tag: ""  # the chart's appVersion when empty
  pullPolicy: IfNotPresent

imagePullSecrets: []

# One replica leads, chosen by a Lease; the others stand by.
replicas: 2
# A standby takes over within this time after the leader has fallen silent.
leaseSeconds: 15

# The namespaces to watch, each of which must exist. Empty means all of them.
watchNamespaces: []

crds:
  # Install and upgrade the CRDs with the chart. They stay when it is removed.
  install: true
  # Also take over CRDs that something else installed. Needs Helm's --take-ownership.
  adopt: false

rbac:
  # Add InferenceModels to the built-in view, edit and admin roles.
  aggregate: true

logLevel: info
logFormat: json  # or text

monitoring:
  # PodMonitors and a PrometheusRule, which need prometheus-operator.
  operator: false
  servers: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  interval: 30s
  # For all four, such as the label by which your Prometheus selects its monitors.
  labels: {}

resources:
  requests:
    cpu: 50m
    memory: 192Mi
  limits:
    memory: 512Mi

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
