# The operator's image, which server pods also run as their agent. None is published: build the
# Dockerfile and push it to a registry of your own.
image:
  repository: triton-operator
  tag: ""  # the chart's appVersion when empty
  pullPolicy: IfNotPresent

imagePullSecrets: []

# One replica leads, chosen by a Lease; the others stand by.
replicas: 1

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
