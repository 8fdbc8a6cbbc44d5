# The operator's image, which server pods also run as their agent. None is published: build the
# Dockerfile and push it to a registry of your own.
image:
  repository: triton-operator
  tag: ""  # the chart's appVersion when empty
  pullPolicy: IfNotPresent

imagePullSecrets: []

# One replica is elected leader through a Lease. The others are standbys.
replicas: 2
# A standby takes over within this time after the leader stops renewing the Lease.
leaseSeconds: 15

# The namespaces to watch, each of which must exist. Empty means all of them.
watchNamespaces: []

crds:
  # Install and upgrade the CRDs with the chart. They are kept when the release is uninstalled.
  install: true
  # Also take over CRDs that something else installed. Needs Helm's --take-ownership.
  adopt: false

rbac:
  # Add InferenceModels to the built-in view, edit and admin roles.
  aggregate: true

logLevel: info
logFormat: json  # or text

monitoring:
  # A PodMonitor for the operator, one for the Triton pods, and a PrometheusRule. They need prometheus-operator.
  operator: false
  servers: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # How often the PodMonitors scrape.
  interval: 30s
  # Labels for all four objects, such as the one by which your Prometheus selects its monitors.
  labels: {}

resources:
  requests:
    cpu: 50m
    memory: 192Mi
  limits:
    cpu: 2
    memory: 512Mi

# Requests and limits of the operator's containers in new server pods and profile Jobs, over these defaults. The operator
# fits them to each namespace's LimitRanges.
agent:
  resources: {}  # requests: {cpu: 10m, memory: 96Mi}, limits: {cpu: 1, memory: 512Mi}
profiler:
  resources: {}  # requests: {cpu: 250m, memory: 256Mi}, limits: {cpu: 2, memory: 2Gi}
shadow:  # the proxy of a shadow trial
  resources: {}  # requests: {cpu: 100m, memory: 256Mi}, limits: {cpu: 2, memory: 2Gi}

# The proxy that holds requests for sleeping resources. The operator runs it only while some resource has scaleToZero.
activator:
  replicas: 2
  # What one replica holds for one resource. For all resources together, it holds about twice that.
  maxHeldRequests: 1000
  maxHeldSize: 256Mi
  resources:
    requests:
      cpu: 50m
      memory: 192Mi
    limits:
      cpu: 2
      memory: 2Gi

# On OpenShift, server pods ask for no uid, and get one from their namespace's range. `auto` asks the API server.
openshift: auto  # or true, or false

networkPolicy:
  # Limit who may connect to the operator's pods, and to the server pods.
  enabled: false
  # The namespaces whose server pods get a policy. Empty means watchNamespaces.
  namespaces: []
  # Who may send inference requests, as a NetworkPolicy's `from`. Empty means anybody.
  clients: []
  # Who may read metrics, in the same form. Empty means anybody.
  scrapers: []
  # Let the server pods of a namespace reach each other's agents. Without it, each pod downloads its models itself.
  siblings: false

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
