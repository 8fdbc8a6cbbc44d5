{{- /*
Helm never upgrades what is in a chart's crds/ folder, so the CRDs are templates. They are kept on
removal, because deleting a CRD deletes every resource of its kind, and with those every server.
*/}}
{{- if .Values.crds.install }}
{{- $foreign := include "triton-operator.foreignCrds" . | fromJsonArray }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- if not (has $crd.metadata.name $foreign) }}
{{- $_ := merge $crd.metadata (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- end }}
