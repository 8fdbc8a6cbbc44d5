apiVersion: triton-operator.dev/v1alpha1
kind: InferenceModel
metadata:
  name: scaler
spec:
  server:
    image: localhost/tritonserver:sandbox # on a real cluster: NVIDIA's tritonserver image
    env:
      - name: FACTOR
        valueFrom: {configMapKeyRef: {name: scaler-settings, key: FACTOR}}
  models:
    scaler:
      config:
        backend: python
        max_batch_size: 8
        input: [{name: IN, data_type: TYPE_FP32, dims: [4]}]
        output: [{name: OUT, data_type: TYPE_FP32, dims: [4]}]
        instance_group: [{kind: KIND_CPU, count: 1}]
      files:
        1/model.py:
          inline: |
            import os

            import triton_python_backend_utils as pb

            FACTOR = float(os.environ["FACTOR"])


            class TritonPythonModel:
                def execute(self, requests):
                    inputs = [pb.get_input_tensor_by_name(request, "IN").as_numpy() for request in requests]
                    return [pb.InferenceResponse([pb.Tensor("OUT", each * FACTOR)]) for each in inputs]
