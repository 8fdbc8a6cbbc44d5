# Teaches kustomize the fields of an InferenceModel. List this folder under `components` in your base.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configurations:
  - fields.yaml
