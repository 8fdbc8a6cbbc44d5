# Tunes the InferenceModel of ../inline.yaml. To see the results: tritonctl profile --from doubler
apiVersion: triton-operator.dev/v1alpha1
kind: InferenceProfile
metadata:
  name: doubler
spec:
  modelRef: {name: doubler}
  analyzerConfig: |
    latency_budget: 20
    run_config_search_max_instance_count: 2
    run_config_search_max_concurrency: 32
