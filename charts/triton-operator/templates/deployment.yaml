apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "triton-operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "triton-operator.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "triton-operator.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "triton-operator.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- $evictable := dict "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes" "tmp" }}
      annotations: {{- merge (dict) (.Values.podAnnotations | default dict) $evictable | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "triton-operator.name" . }}
      enableServiceLinks: false
      # The user comes from the image, so that platforms which assign their own ids can do so.
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "triton-operator.selector" . | nindent 14 }}
      containers:
        - name: operator
          image: {{ include "triton-operator.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [triton-operator]
          args:
            - --agent-image={{ include "triton-operator.image" . }}
            - --agent-pull-policy={{ .Values.image.pullPolicy }}
            {{- range $container := list "agent" "profiler" "shadow" }}
            {{- with dig $container "resources" dict $.Values.AsMap }}
            - {{ printf "--%s-resources=%s" $container (toJson .) | quote }}
            {{- end }}
            {{- end }}
            {{- if kindIs "bool" .Values.openshift }}
            - --openshift={{ .Values.openshift }}
            {{- end }}
            - --lease-namespace={{ .Release.Namespace }}
            - --lease-name={{ include "triton-operator.name" . }}
            - --lease-seconds={{ .Values.leaseSeconds }}
            - --activator={{ include "triton-operator.activator" . }}
            - --activator-replicas={{ dig "activator" "replicas" 2 .Values.AsMap }}
            {{- range .Values.watchNamespaces }}
            - --watch-namespace={{ . }}
            {{- end }}
            - --log-level={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat }}
            - --port=8080
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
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
          {{- with .Values.resources }}
          resources: {{- include "triton-operator.resources" . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 64Mi}
      {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
