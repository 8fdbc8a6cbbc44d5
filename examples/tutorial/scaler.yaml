# The model of docs/tutorial.md. Version 1 doubles its input, version 2 triples it, and version 3 has a bug.
apiVersion: triton-operator.dev/v1alpha1
kind: InferenceModel
metadata:
  name: tutorial
spec:
  replicas: 2
  server:
    image: localhost/tritonserver:sandbox # on a real cluster: NVIDIA's tritonserver image
  models:
    scaler:
      version: 1
      config:
        backend: python
        max_batch_size: 8
        input: [{name: IN, data_type: TYPE_FP32, dims: [4]}]
        output: [{name: OUT, data_type: TYPE_FP32, dims: [4]}]
        instance_group: [{kind: KIND_CPU, count: 1}]
      checks:
        - name: zero-stays-zero
          inputs: [{name: IN, datatype: FP32, shape: [1, 4], data: [0, 0, 0, 0]}]
          outputs: [{name: OUT, data: [0, 0, 0, 0]}]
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
                    return [pb.InferenceResponse([pb.Tensor("OUT", each * 3)]) for each in inputs]
        3/model.py: # It should multiply by 4, but adds 4.
          inline: |
            import triton_python_backend_utils as pb


            class TritonPythonModel:
                def execute(self, requests):
                    inputs = [pb.get_input_tensor_by_name(request, "IN").as_numpy() for request in requests]
                    return [pb.InferenceResponse([pb.Tensor("OUT", each + 4)]) for each in inputs]
