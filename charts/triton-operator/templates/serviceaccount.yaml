apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "triton-operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "triton-operator.labels" . | nindent 4 }}
