# Maps merge, so this leaves the rest of the model alone. A list is replaced whole.
apiVersion: triton-operator.dev/v1alpha1
kind: InferenceModel
metadata:
  name: scaler
spec:
  models:
    scaler:
      config:
        instance_group: [{kind: KIND_CPU, count: 2}]
        dynamic_batching: {max_queue_delay_microseconds: 100}
  rollout:
    steps:
      - {pods: 1, hold: 60s}
      - {pods: 50%, pause: true}
