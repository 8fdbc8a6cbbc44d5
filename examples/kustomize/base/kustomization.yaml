apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
components:
  - ../../../gitops/kustomize
resources:
  - scaler.yaml
configMapGenerator:
  - name: scaler-settings # its name gets a hash, so a new value is a new revision
    literals: [FACTOR=2]
