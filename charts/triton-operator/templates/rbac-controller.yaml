{{- /* One ClusterRole, or the same rules as a Role in each watched namespace. */}}
{{- range $namespace := .Values.watchNamespaces | default (list "") }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ include "triton-operator.qualifiedName" $ }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "triton-operator.labels" $ | nindent 4 }}
rules:
  # Git stays the truth: of a resource, the operator can write only the status.
  - apiGroups: [triton-operator.dev]
    resources: [inferencemodels, inferenceprofiles]
    verbs: [list, watch]
  - apiGroups: [triton-operator.dev]
    resources: [inferencemodels/status, inferenceprofiles/status]
    verbs: [patch]
  # What a resource owns. The garbage collector deletes these, so the operator need not.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch]
  # It reads one Secret, from which it derives the keys, and only writes the others. A patch would be a read.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [triton-operator-seed]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, update]
  # A Service must be made anew to become headless, or to stop being so.
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch, delete]
  # History, which is pruned.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get, list, watch, create, patch, delete]
  # A pod's annotation says what it should serve; its log says why it does not, or what a profile found.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ include "triton-operator.qualifiedName" $ }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "triton-operator.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ include "triton-operator.qualifiedName" $ }}
subjects: {{- include "triton-operator.subjects" $ | nindent 2 }}
{{- end }}
