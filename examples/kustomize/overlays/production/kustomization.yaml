# Production runs three pods on another image, with more instances and a canary.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
replicas:
  - {name: scaler, count: 3}
images:
  - name: localhost/tritonserver
    newTag: sandbox-next # on a real cluster: newName and newTag of NVIDIA's tritonserver image
patches:
  - path: scaler.yaml
