# Sentence embeddings from a pretrained model on Hugging Face: Xenova/all-MiniLM-L6-v2, the ONNX export of
# sentence-transformers/all-MiniLM-L6-v2. The pods must be able to reach the hub, which the sandbox's cannot.
#
#   curl embeddings:8000/v2/models/embed/infer \
#     -d '{"inputs": [{"name": "TEXT", "datatype": "BYTES", "shape": [1, 1], "data": ["Hello, world"]}]}'
#
# The sandbox's Triton has only the Python backend, so `encoder` runs onnxruntime itself. With NVIDIA's image,
# give it `backend: onnxruntime` and take out its model.py.
apiVersion: triton-operator.dev/v1alpha1
kind: InferenceModel
metadata:
  name: embeddings
spec:
  server:
    image: localhost/tritonserver:sandbox
    storageSize: 1Gi
  models:
    embed:
      config:
        platform: ensemble
        max_batch_size: 32
        input: [{name: TEXT, data_type: TYPE_STRING, dims: [1]}]
        output: [{name: EMBEDDING, data_type: TYPE_FP32, dims: [384]}]
        ensemble_scheduling:
          step:
            - model_name: tokenizer
              model_version: -1
              input_map: {TEXT: TEXT}
              output_map: {input_ids: ids, attention_mask: mask, token_type_ids: types}
            - model_name: encoder
              model_version: -1
              input_map: {input_ids: ids, attention_mask: mask, token_type_ids: types}
              output_map: {last_hidden_state: states}
            - model_name: pooling
              model_version: -1
              input_map: {last_hidden_state: states, attention_mask: mask}
              output_map: {EMBEDDING: EMBEDDING}
      checks:
        - name: embeds
          inputs: [{name: TEXT, datatype: BYTES, shape: [1, 1], data: ["Hello, world"]}]
          outputs: [{name: EMBEDDING, shape: [1, 384]}]

    tokenizer:
      config:
        backend: python
        max_batch_size: 32
        instance_group: [{kind: KIND_CPU}]
        input: [{name: TEXT, data_type: TYPE_STRING, dims: [1]}]
        output:
          - {name: input_ids, data_type: TYPE_INT64, dims: [-1]}
          - {name: attention_mask, data_type: TYPE_INT64, dims: [-1]}
          - {name: token_type_ids, data_type: TYPE_INT64, dims: [-1]}
      files:
        1/vocab.txt: {uri: "hf://Xenova/all-MiniLM-L6-v2@main/vocab.txt"}
        1/model.py:
          inline: |
            """BERT's uncased WordPiece, written out because Triton's image has no tokenizer library."""

            import string
            import unicodedata
            from pathlib import Path

            import numpy as np
            import triton_python_backend_utils as pb

            MOST_TOKENS = 256
            LONGEST_WORD = 100


            def spaced(char):
                kind = unicodedata.category(char)
                if kind == "Mn" or (kind.startswith("C") and char not in "\t\n\r"):
                    return ""
                alone = kind.startswith("P") or char in string.punctuation
                return f" {char} " if alone or "IDEOGRAPH-" in unicodedata.name(char, "") else char


            class TritonPythonModel:
                def initialize(self, args):
                    lines = Path(__file__).with_name("vocab.txt").read_text("utf-8").split("\n")
                    self.ids = {token: number for number, token in enumerate(lines)}

                def pieces(self, word):
                    found, start = [], 0
                    while start < len(word) <= LONGEST_WORD:
                        prefix = "##" if start else ""
                        ends = (end for end in range(len(word), start, -1) if prefix + word[start:end] in self.ids)
                        if (end := next(ends, None)) is None:
                            return ["[UNK]"]
                        found.append(prefix + word[start:end])
                        start = end
                    return found or ["[UNK]"]

                def encode(self, text):
                    words = "".join(map(spaced, unicodedata.normalize("NFD", text.lower()))).split()
                    tokens = [piece for word in words for piece in self.pieces(word)][: MOST_TOKENS - 2]
                    return [self.ids[token] for token in ("[CLS]", *tokens, "[SEP]")]

                def answer(self, request):
                    texts = pb.get_input_tensor_by_name(request, "TEXT").as_numpy().ravel()
                    rows = [self.encode(text.decode(errors="replace")) for text in texts]
                    width = max(map(len, rows))
                    ids = np.array([row + [0] * (width - len(row)) for row in rows], np.int64)
                    mask = (ids != 0).astype(np.int64)
                    outputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
                    return pb.InferenceResponse([pb.Tensor(*each) for each in outputs.items()])

                def execute(self, requests):
                    return [self.answer(request) for request in requests]

    encoder:
      config:
        backend: python
        max_batch_size: 32
        input:
          - {name: input_ids, data_type: TYPE_INT64, dims: [-1]}
          - {name: attention_mask, data_type: TYPE_INT64, dims: [-1]}
          - {name: token_type_ids, data_type: TYPE_INT64, dims: [-1]}
        output: [{name: last_hidden_state, data_type: TYPE_FP32, dims: [-1, 384]}]
      files:
        1/model.onnx: {uri: "hf://Xenova/all-MiniLM-L6-v2@main/onnx/model.onnx"}
        1/model.py:
          inline: |
            from pathlib import Path

            import onnxruntime
            import triton_python_backend_utils as pb


            class TritonPythonModel:
                def initialize(self, args):
                    self.session = onnxruntime.InferenceSession(str(Path(__file__).with_name("model.onnx")))

                def answer(self, request):
                    inputs = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
                    (states,) = self.session.run(["last_hidden_state"], inputs)
                    return pb.InferenceResponse([pb.Tensor("last_hidden_state", states)])

                def execute(self, requests):
                    return [self.answer(request) for request in requests]

    pooling:
      config:
        backend: python
        max_batch_size: 32
        instance_group: [{kind: KIND_CPU}]
        input:
          - {name: last_hidden_state, data_type: TYPE_FP32, dims: [-1, 384]}
          - {name: attention_mask, data_type: TYPE_INT64, dims: [-1]}
        output: [{name: EMBEDDING, data_type: TYPE_FP32, dims: [384]}]
      files:
        1/model.py:
          inline: |
            """The mean of the tokens' states, scaled to length 1."""

            import numpy as np
            import triton_python_backend_utils as pb


            class TritonPythonModel:
                def answer(self, request):
                    states = pb.get_input_tensor_by_name(request, "last_hidden_state").as_numpy()
                    mask = pb.get_input_tensor_by_name(request, "attention_mask").as_numpy()
                    sums = (states * mask[..., None]).sum(axis=1)
                    embeddings = sums / np.linalg.norm(sums, axis=1, keepdims=True)
                    return pb.InferenceResponse([pb.Tensor("EMBEDDING", embeddings.astype(np.float32))])

                def execute(self, requests):
                    return [self.answer(request) for request in requests]
