# Adds the health check to argocd-cm. List this folder under `components` where you install Argo CD.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: argocd-cm
    behavior: merge
    options:
      disableNameSuffixHash: true
    files:
      - resource.customizations.health.triton-operator.dev_InferenceModel=health.lua
      - resource.customizations.health.triton-operator.dev_InferenceProfile=health.lua
