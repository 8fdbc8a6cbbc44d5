# A model folder in a bucket. Create the Secret first:
#
#   kubectl create secret generic s3-keys --from-literal=AWS_REGION=eu-west-1 \
#     --from-literal=AWS_ACCESS_KEY_ID=... --from-literal=AWS_SECRET_ACCESS_KEY=...
#
# For MinIO and the like, add AWS_ENDPOINT_URL. To roll out, upload the folder 2/ and change `version`.
apiVersion: triton-operator.dev/v1alpha1
kind: InferenceModel
metadata:
  name: web
spec:
  replicas: 2
  server:
    image: localhost/tritonserver:sandbox
    storageSize: 1Gi
  models:
    m:
      source:
        uri: s3://models/m
        secretRef: {name: s3-keys}
      version: 1
