# While requests wait, the operator adds up to 4 instances on each pod, and after that scales to at most 3 pods.
# See docs/guides/autoscaling.md.
apiVersion: triton-operator.dev/v1alpha1
kind: InferenceModel
metadata:
  name: doubler
spec:
  replicas: 1
  autoscaling:
    targetQueueTime: 10ms
    maxInstances: {doubler: 4}
    maxReplicas: 3
  server:
    image: localhost/tritonserver:sandbox # on a real cluster: NVIDIA's tritonserver image
  models:
    doubler:
      config:
        backend: python
        max_batch_size: 8
        input: [{name: IN, data_type: TYPE_FP32, dims: [4]}]
        output: [{name: OUT, data_type: TYPE_FP32, dims: [4]}]
        instance_group: [{kind: KIND_CPU, count: 1}]
      files:
        1/model.py:
          inline: |
            import triton_python_backend_utils as pb


            class TritonPythonModel:
                def execute(self, requests):
                    inputs = [pb.get_input_tensor_by_name(request, "IN").as_numpy() for request in requests]
                    return [pb.InferenceResponse([pb.Tensor("OUT", each * 2)]) for each in inputs]
