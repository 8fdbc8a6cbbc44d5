{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "triton-operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "triton-operator.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "triton-operator.selector" . | nindent 6 }}
{{- end }}
