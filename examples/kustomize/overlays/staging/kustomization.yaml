# Staging runs one pod under a prefixed name, with another value of FACTOR.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
namePrefix: staging-
configMapGenerator:
  - name: scaler-settings
    behavior: merge
    literals: [FACTOR=3]
