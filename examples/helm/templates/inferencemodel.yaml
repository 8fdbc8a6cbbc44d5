apiVersion: triton-operator.dev/v1alpha1
kind: InferenceModel
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: {{ .Values.replicas }}
  server:
    image: {{ .Values.image | quote }}
  models:
    doubler:
      config:
        backend: python
        max_batch_size: 8
        input: [{name: IN, data_type: TYPE_FP32, dims: [4]}]
        output: [{name: OUT, data_type: TYPE_FP32, dims: [4]}]
        instance_group: [{kind: KIND_CPU, count: 1}]
      checks:
        - name: doubles
          inputs: [{name: IN, datatype: FP32, shape: [1, 4], data: [1, 2, 3, 4]}]
          outputs: [{name: OUT, data: [2, 4, 6, 8]}]
      files:
        1/model.py:
          inline: |
            import triton_python_backend_utils as pb

            FACTOR = {{ .Values.factor | float64 }}


            class TritonPythonModel:
                def execute(self, requests):
                    inputs = [pb.get_input_tensor_by_name(request, "IN").as_numpy() for request in requests]
                    return [pb.InferenceResponse([pb.Tensor("OUT", each * FACTOR)]) for each in inputs]
