# KEDA scales the pods of ../autoscaling.yaml from Prometheus, while the operator still adds instances first.
# Take `replicas` and `maxReplicas` out of the InferenceModel, and turn on the chart's monitoring.servers.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: doubler
spec:
  scaleTargetRef:
    apiVersion: triton-operator.dev/v1alpha1
    kind: InferenceModel
    name: doubler
  minReplicaCount: 1 # with no pod, nothing would count the requests
  maxReplicaCount: 4
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090
        # This is the average number of waiting requests. KEDA keeps it at `threshold` for each pod.
        query: sum(rate(nv_inference_queue_duration_us{resource_namespace="default", resource="doubler"}[1m])) / 1e6
        threshold: "2"
