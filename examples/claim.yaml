# An ONNX file from a PersistentVolumeClaim named `models`, with inline code beside it. The sandbox's Triton
# has only the Python backend, so that code runs onnxruntime itself. With NVIDIA's image, a whole model folder
# needs nothing more than:
#
#   doubler: {source: {uri: "pvc://models/doubler"}}
apiVersion: triton-operator.dev/v1alpha1
kind: InferenceModel
metadata:
  name: onnx
spec:
  server:
    image: localhost/tritonserver:sandbox
    storageSize: 1Gi
  models:
    doubler:
      config:
        backend: python
        max_batch_size: 8
        input: [{name: IN, data_type: TYPE_FP32, dims: [4]}]
        output: [{name: OUT, data_type: TYPE_FP32, dims: [4]}]
      files:
        1/weights.onnx: {uri: "pvc://models/exports/doubler.onnx"}
        1/model.py:
          inline: |
            from pathlib import Path

            import onnxruntime
            import triton_python_backend_utils as pb


            class TritonPythonModel:
                def initialize(self, args):
                    self.session = onnxruntime.InferenceSession(str(Path(__file__).with_name("weights.onnx")))

                def execute(self, requests):
                    inputs = [pb.get_input_tensor_by_name(request, "IN").as_numpy() for request in requests]
                    outputs = [self.session.run(["OUT"], {"IN": each})[0] for each in inputs]
                    return [pb.InferenceResponse([pb.Tensor("OUT", each)]) for each in outputs]
