# Two resources that take turns on one GPU. A request for the one that sleeps is held until the other has been idle
# for 30 s, and has given the GPU up.
apiVersion: triton-operator.dev/v1alpha1
kind: InferenceModel
metadata:
  name: doubler
spec:
  server:
    image: localhost/tritonserver:sandbox # on a real cluster: NVIDIA's tritonserver image
    resources:
      limits: {nvidia.com/gpu: 1}
  autoscaling:
    scaleToZero: {idleAfter: 30s, wakeTimeout: 5m}
  models:
    doubler:
      config:
        backend: python
        max_batch_size: 8
        input: [{name: IN, data_type: TYPE_FP32, dims: [4]}]
        output: [{name: OUT, data_type: TYPE_FP32, dims: [4]}]
        instance_group: [{kind: KIND_CPU, count: 1}] # KIND_GPU for a real model
      files:
        1/model.py:
          inline: |
            import triton_python_backend_utils as pb


            class TritonPythonModel:
                def execute(self, requests):
                    inputs = [pb.get_input_tensor_by_name(request, "IN").as_numpy() for request in requests]
                    return [pb.InferenceResponse([pb.Tensor("OUT", each * 2)]) for each in inputs]
---
apiVersion: triton-operator.dev/v1alpha1
kind: InferenceModel
metadata:
  name: tripler
spec:
  server:
    image: localhost/tritonserver:sandbox # on a real cluster: NVIDIA's tritonserver image
    resources:
      limits: {nvidia.com/gpu: 1}
  autoscaling:
    scaleToZero: {idleAfter: 30s, wakeTimeout: 5m}
  models:
    tripler:
      config:
        backend: python
        max_batch_size: 8
        input: [{name: IN, data_type: TYPE_FP32, dims: [4]}]
        output: [{name: OUT, data_type: TYPE_FP32, dims: [4]}]
        instance_group: [{kind: KIND_CPU, count: 1}] # KIND_GPU for a real model
      files:
        1/model.py:
          inline: |
            import triton_python_backend_utils as pb


            class TritonPythonModel:
                def execute(self, requests):
                    inputs = [pb.get_input_tensor_by_name(request, "IN").as_numpy() for request in requests]
                    return [pb.InferenceResponse([pb.Tensor("OUT", each * 3)]) for each in inputs]
