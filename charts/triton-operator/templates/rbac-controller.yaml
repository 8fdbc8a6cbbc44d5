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
  # The operator can write only a resource's status, so it never conflicts with GitOps over the spec.
  - apiGroups: [triton-operator.dev]
    resources: [inferencemodels, inferenceprofiles]
    verbs: [get, list, watch]
  - apiGroups: [triton-operator.dev]
    resources: [inferencemodels/status, inferenceprofiles/status]
    verbs: [patch]
  # The objects that a resource owns. To give a restored one its owner back, some clusters ask for the right to delete it.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
  # The operator reads only the seed Secret, from which it derives control keys. It may not patch the others,
  # because the answer to a patch contains the Secret.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [triton-operator-seed]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, update]
  # A Service must be recreated to become headless, or to stop being so.
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, patch, delete]
  # The revision history, from which old entries are deleted.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get, list, watch, create, patch, delete]
  # A pod's annotation assigns what it serves. Its log has the cause of a crash, or the results of a profile.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # A pod gets the control key only if its ReplicaSet belongs to the resource's Deployment.
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get]
  # The agent's and the profiler's requests and limits are fitted to these.
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list, watch]
  # The activator joins a sleeping resource's Service, and admits only those whom the resource's pods admit.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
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
