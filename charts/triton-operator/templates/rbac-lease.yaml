apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "triton-operator.name" . }}-lease
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "triton-operator.labels" . | nindent 4 }}
rules:
  # Kubernetes cannot limit create to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "triton-operator.name" . }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "triton-operator.name" . }}-lease
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "triton-operator.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "triton-operator.name" . }}-lease
subjects: {{- include "triton-operator.subjects" . | nindent 2 }}
