# The example of docs/guides/canaries.md. Change `version` to 2 and apply it again. The new version first answers
# its check and copies of real requests, then serves on one pod while it is compared with the others, and then on
# two. Where the rollout pauses, go on with `tritonctl rollout promote canary`.
apiVersion: triton-operator.dev/v1alpha1
kind: InferenceModel
metadata:
  name: canary
spec:
  replicas: 3
  server:
    image: localhost/tritonserver:sandbox # on a real cluster: NVIDIA's tritonserver image
  rollout:
    shadow: {requests: 200}
    steps:
      - {pods: 1, hold: 30s}
      - {pods: 50%, pause: true}
    analysis: {maxErrorRate: 0.01, maxLatencyRatio: 1.5, minRequests: 100}
    keepOldVersion: 5m
  models:
    doubler:
      version: 1
      configPbtxt: |
        backend: "python"
        max_batch_size: 8
        input { name: "IN" data_type: TYPE_FP32 dims: [4] }
        output { name: "OUT" data_type: TYPE_FP32 dims: [4] }
      config: # merged over configPbtxt
        dynamic_batching: {}
        model_warmup:
          - name: zeros
            batch_size: 8
            count: 3
            inputs:
              IN: {data_type: TYPE_FP32, dims: [4], zero_data: true}
      checks:
        - name: doubles
          inputs: [{name: IN, datatype: FP32, shape: [1, 4], data: [1, 2, 3, 4]}]
          outputs: [{name: OUT, data: [2, 4, 6, 8]}]
      files:
        1/model.py:
          inline: |
            import triton_python_backend_utils as pb


            class TritonPythonModel:
                def execute(self, requests):
                    inputs = [pb.get_input_tensor_by_name(request, "IN").as_numpy() for request in requests]
                    return [pb.InferenceResponse([pb.Tensor("OUT", each * 2)]) for each in inputs]
        2/model.py:
          inline: |
            import triton_python_backend_utils as pb


            class TritonPythonModel:
                def execute(self, requests):
                    inputs = [pb.get_input_tensor_by_name(request, "IN").as_numpy() for request in requests]
                    return [pb.InferenceResponse([pb.Tensor("OUT", each + each)]) for each in inputs]
