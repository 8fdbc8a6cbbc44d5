{{- $name := include "triton-operator.activator" . }}
{{- /* `helm upgrade --reuse-values` from a release without the activator brings none of its values. */}}
{{- $resources := dict "requests" (dict "cpu" "50m" "memory" "192Mi") "limits" (dict "cpu" 2 "memory" "2Gi") }}
{{- $activator := .Values.activator | default (dict "resources" $resources) }}
{{- $labels := merge (include "triton-operator.activatorSelector" . | fromYaml) (dict "app.kubernetes.io/name" "triton-activator") (include "triton-operator.labels" . | fromYaml) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  # The operator sets `replicas`, to 0 while no resource has scaleToZero.
  selector:
    matchLabels: {{- include "triton-operator.activatorSelector" . | nindent 6 }}
  # A new pod joins the Services before an old one leaves them.
  minReadySeconds: 5
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {{- merge (dict) $labels (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # It ends as soon as its requests have. This lets them wait for the default wakeTimeout.
      terminationGracePeriodSeconds: 360
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "triton-operator.activatorSelector" . | nindent 14 }}
      containers:
        - name: activator
          image: {{ include "triton-operator.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [triton-operator]
          args:
            - --log-level={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat }}
            - activator
            {{- with $activator.maxHeldRequests }}
            - --max-held-requests={{ int . }}
            {{- end }}
            {{- with $activator.maxHeldSize }}
            - --max-held-size={{ . }}
            {{- end }}
          env:
            # The operator creates this Secret before it starts the first pod.
            - name: ACTIVATOR_KEY
              valueFrom:
                secretKeyRef: {name: {{ $name }}, key: key}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          {{- with $activator.resources }}
          resources: {{- include "triton-operator.resources" . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
      {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "triton-operator.activatorSelector" . | nindent 6 }}
