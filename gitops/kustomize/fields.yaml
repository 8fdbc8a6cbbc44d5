# The fields of an InferenceModel that contain an image, a replica count, or the name of another object.
# kustomize finds the images of podTemplate's containers by itself.
images:
  - {kind: InferenceModel, path: spec/server/image}

replicas:
  - {kind: InferenceModel, path: spec/replicas, create: true}

nameReference:
  - kind: InferenceModel
    fieldSpecs:
      - {kind: InferenceProfile, path: spec/modelRef/name}
  - kind: Secret
    version: v1
    fieldSpecs:
      - {kind: InferenceModel, path: spec/server/env/valueFrom/secretKeyRef/name}
      - {kind: InferenceModel, path: spec/server/podTemplate/spec/containers/env/valueFrom/secretKeyRef/name}
      - {kind: InferenceModel, path: spec/server/podTemplate/spec/containers/envFrom/secretRef/name}
      - {kind: InferenceModel, path: spec/server/podTemplate/spec/initContainers/env/valueFrom/secretKeyRef/name}
      - {kind: InferenceModel, path: spec/server/podTemplate/spec/initContainers/envFrom/secretRef/name}
      - {kind: InferenceModel, path: spec/server/podTemplate/spec/imagePullSecrets/name}
      - {kind: InferenceModel, path: spec/server/podTemplate/spec/volumes/secret/secretName}
      - {kind: InferenceModel, path: spec/server/podTemplate/spec/volumes/projected/sources/secret/name}
      - {kind: InferenceModel, path: spec/server/podTemplate/spec/volumes/csi/nodePublishSecretRef/name}
  - kind: ConfigMap
    version: v1
    fieldSpecs:
      - {kind: InferenceModel, path: spec/server/env/valueFrom/configMapKeyRef/name}
      - {kind: InferenceModel, path: spec/server/podTemplate/spec/containers/env/valueFrom/configMapKeyRef/name}
      - {kind: InferenceModel, path: spec/server/podTemplate/spec/containers/envFrom/configMapRef/name}
      - {kind: InferenceModel, path: spec/server/podTemplate/spec/initContainers/env/valueFrom/configMapKeyRef/name}
      - {kind: InferenceModel, path: spec/server/podTemplate/spec/initContainers/envFrom/configMapRef/name}
      - {kind: InferenceModel, path: spec/server/podTemplate/spec/volumes/configMap/name}
      - {kind: InferenceModel, path: spec/server/podTemplate/spec/volumes/projected/sources/configMap/name}
  - kind: PersistentVolumeClaim
    version: v1
    fieldSpecs:
      - {kind: InferenceModel, path: spec/server/cacheClaim}
      - {kind: InferenceModel, path: spec/server/podTemplate/spec/volumes/persistentVolumeClaim/claimName}
  - kind: ServiceAccount
    version: v1
    fieldSpecs:
      - {kind: InferenceModel, path: spec/server/podTemplate/spec/serviceAccountName}
