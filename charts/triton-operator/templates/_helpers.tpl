{{/* The name of the release's Deployment, ServiceAccount and Lease. */}}
{{- define "triton-operator.name" -}}
{{- if contains "triton-operator" .Release.Name -}}
{{ .Release.Name }}
{{- else -}}
{{ printf "%s-triton-operator" .Release.Name | trunc 63 | trimSuffix "-" }}
{{- end -}}
{{- end }}

{{/* For objects outside the release's namespace, where two releases of one name could collide. */}}
{{- define "triton-operator.qualifiedName" -}}
{{ include "triton-operator.name" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "triton-operator.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "triton-operator.selector" -}}
app.kubernetes.io/name: triton-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The name of the activator's Deployment and Secret, which is also a label's value. */}}
{{- define "triton-operator.activator" -}}
{{ include "triton-operator.name" . | trunc 53 | trimSuffix "-" }}-activator
{{- end }}

{{- define "triton-operator.activatorSelector" -}}
triton-operator.dev/activator: {{ include "triton-operator.activator" . }}
{{- end }}

{{- define "triton-operator.labels" -}}
{{ include "triton-operator.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* A request for more CPU than the default limit raises that limit. */}}
{{- define "triton-operator.resources" -}}
{{- $cores := dict }}
{{- range $kind := list "requests" "limits" }}
  {{- $cpu := dig $kind "cpu" 0 $ | toString }}
  {{- $_ := set $cores $kind (divf (trimSuffix "m" $cpu) (ternary 1000 1 (hasSuffix "m" $cpu))) }}
{{- end }}
{{- $resources := deepCopy . }}
{{- if and $cores.limits (gt $cores.requests $cores.limits) }}
  {{- $_ := set $resources.limits "cpu" .requests.cpu }}
{{- end }}
{{- toYaml $resources }}
{{- end }}

{{- define "triton-operator.subjects" -}}
- kind: ServiceAccount
  name: {{ include "triton-operator.name" . }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/*
The names of the CRDs to leave alone, as JSON: those that kubectl or another release installed.
Helm would refuse the whole installation over them.
*/}}
{{- define "triton-operator.foreignCrds" -}}
{{- $names := list }}
{{- if and .Values.crds.install (not .Values.crds.adopt) }}
  {{- $us := printf "%s/%s" .Release.Namespace .Release.Name }}
  {{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
    {{- $name := ($.Files.Get $path | fromYaml).metadata.name }}
    {{- with lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $name }}
      {{- $marks := .metadata.annotations | default dict }}
      {{- $owner := printf "%s/%s" (get $marks "meta.helm.sh/release-namespace") (get $marks "meta.helm.sh/release-name") }}
      {{- if ne $owner $us }}
        {{- $names = append $names $name }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toJson $names }}
{{- end }}
