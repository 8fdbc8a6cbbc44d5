{{- $policy := .Values.networkPolicy | default dict }}
{{- if $policy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "triton-operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "triton-operator.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "triton-operator.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ toJson ($policy.scrapers | default list) }}
      ports: [{port: 8080}]
{{- range $namespace := $policy.namespaces | default .Values.watchNamespaces }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "triton-operator.name" $ }}-servers
  namespace: {{ quote $namespace }}
  labels: {{- include "triton-operator.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchExpressions: [{key: triton-operator.dev/name, operator: Exists}]
  policyTypes: [Ingress]
  ingress:
    - from: {{ toJson ($policy.clients | default list) }}
      ports: [{port: 8000}, {port: 8001}]
    - from: {{ toJson ($policy.scrapers | default list) }}
      ports: [{port: 8002}]
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote $.Release.Namespace }}}
          podSelector:
            matchLabels: {{- include "triton-operator.selector" $ | nindent 14 }}
      ports: [{port: 8001}, {port: 8002}, {port: 8010}]
    # The operator gives each resource's ports on the activator the rules of that resource's own pods.
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote $.Release.Namespace }}}
          podSelector:
            matchLabels: {{- include "triton-operator.activatorSelector" $ | nindent 14 }}
      ports: [{port: 8000}, {port: 8001}]
    # A shadow proxy has a server pod's labels, so this policy admits only the same clients to it.
    - from:
        - podSelector:
            matchExpressions: [{key: triton-operator.dev/shadow, operator: Exists}]
      ports: [{port: 8000}, {port: 8001}]
    {{- if $policy.siblings }}
    - from:
        - podSelector:
            matchExpressions: [{key: triton-operator.dev/name, operator: Exists}]
      ports: [{port: 8010}]
    {{- end }}
{{- end }}
{{- end }}
