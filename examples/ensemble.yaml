# An ensemble and its members belong in one resource. Here `doubler` multiplies by 4, and then divides by 2.
apiVersion: triton-operator.dev/v1alpha1
kind: InferenceModel
metadata:
  name: pipeline
spec:
  server:
    image: localhost/tritonserver:sandbox # on a real cluster: NVIDIA's tritonserver image
  models:
    doubler:
      config:
        platform: ensemble
        max_batch_size: 8
        input: [{name: IN, data_type: TYPE_FP32, dims: [4]}]
        output: [{name: OUT, data_type: TYPE_FP32, dims: [4]}]
        ensemble_scheduling:
          step:
            - {model_name: grow, model_version: -1, input_map: {IN: IN}, output_map: {OUT: grown}}
            - {model_name: shrink, model_version: -1, input_map: {IN: grown}, output_map: {OUT: OUT}}
    grow:
      configPbtxt: &base |
        backend: "python"
        max_batch_size: 8
        input { name: "IN" data_type: TYPE_FP32 dims: [4] }
        output { name: "OUT" data_type: TYPE_FP32 dims: [4] }
      config:
        parameters: {factor: {string_value: "4"}}
      files: &files
        1/model.py:
          inline: |
            import json

            import triton_python_backend_utils as pb


            class TritonPythonModel:
                def initialize(self, args):
                    self.factor = float(json.loads(args["model_config"])["parameters"]["factor"]["string_value"])

                def execute(self, requests):
                    inputs = [pb.get_input_tensor_by_name(request, "IN").as_numpy() for request in requests]
                    return [pb.InferenceResponse([pb.Tensor("OUT", each * self.factor)]) for each in inputs]
    shrink:
      configPbtxt: *base
      config:
        parameters: {factor: {string_value: "0.5"}}
      files: *files
