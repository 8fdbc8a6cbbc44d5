{{- if .Values.rbac.aggregate }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "triton-operator.qualifiedName" . }}:view
  labels:
    {{- include "triton-operator.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [triton-operator.dev]
    resources: [inferencemodels, inferencemodels/status, inferencemodels/scale, inferenceprofiles, inferenceprofiles/status]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "triton-operator.qualifiedName" . }}:edit
  labels:
    {{- include "triton-operator.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [triton-operator.dev]
    resources: [inferencemodels, inferenceprofiles]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [triton-operator.dev]
    resources: [inferencemodels/scale]
    verbs: [get, update, patch]
{{- end }}
