# Generated from the types by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: inferencemodels.triton-operator.dev
spec:
  group: triton-operator.dev
  scope: Namespaced
  names:
    kind: InferenceModel
    listKind: InferenceModelList
    singular: inferencemodel
    plural: inferencemodels
    shortNames:
    - im
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
        labelSelectorPath: .status.selector
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Models
      type: string
      jsonPath: .status.summary.models
    - name: Pods
      type: string
      jsonPath: .status.summary.pods
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Revision
      type: string
      jsonPath: .status.currentRevision
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: A set of Triton servers, and the models on them.
        type: object
        required:
        - spec
        x-kubernetes-validations:
        - rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')
          message: 'the name also names a Service: use at most 63 lower-case letters, digits and ''-'', starting
            with a letter'
        properties:
          apiVersion:
            type: string
            description: Always triton-operator.dev/v1alpha1.
          kind:
            type: string
            description: Always InferenceModel.
          metadata:
            type: object
          spec:
            description: What should be served.
            properties:
              replicas:
                description: 'How many pods serve the models. Leave it out of the manifest under a HorizontalPodAutoscaler.
                  Default: 1.'
                maximum: 2147483647
                minimum: 0
                type: integer
                default: 1
              models:
                description: The models on every pod, by Triton's name for them. Each is at /models/NAME.
                maxProperties: 64
                minProperties: 1
                type: object
                x-kubernetes-validations:
                - message: a model's name has at most 128 letters, digits, '_', '.' and '-', and starts with no
                    '.' or '-'
                  rule: self.all(name, name.matches('^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$'))
                additionalProperties:
                  description: 'One model: its files, its config and its checks.'
                  properties:
                    source:
                      description: Where the model's folder comes from.
                      properties:
                        uri:
                          description: 'A Triton model folder (version folders, labels, warmup/), or a .tar, .tar.gz,
                            .tgz or .zip of one: `s3://`, `gs://`, `az://`, `hf://ORG/REPO@REVISION/PATH`, `pvc://NAME/PATH`,
                            `https://` or `http://`. Or an artifact or a model image in a registry: `oci://REGISTRY/REPO:TAG`
                            or `oci://REGISTRY/REPO@sha256:DIGEST`.'
                          maxLength: 4096
                          pattern: ^(pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/.*)?|(s3|gs|az)://[A-Za-z0-9$][-A-Za-z0-9._]*(/.*)?|hf://[-A-Za-z0-9._]+/[-A-Za-z0-9._]+(@[^/]+)?(/.*)?|oci://([a-z0-9]+(([.]|__?|-+)[a-z0-9]+)*(:[A-Za-z0-9_][-A-Za-z0-9._]{0,127}|(:[A-Za-z0-9_][-A-Za-z0-9._]{0,127})?@sha256:[0-9a-f]{64})?|(([-A-Za-z0-9.]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?|[a-z0-9]+(([.]|__?|-+)[a-z0-9]+)*)(/[a-z0-9]+(([.]|__?|-+)[a-z0-9]+)*)+((:[A-Za-z0-9_][-A-Za-z0-9._]{0,127}|(:[A-Za-z0-9_][-A-Za-z0-9._]{0,127})?@sha256:[0-9a-f]{64})(/.*)?)?)|https?://([-A-Za-z0-9._]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?([/?][^#]*)?)$
                          type: string
                        secretRef:
                          description: The store's credentials, endpoint and CA. Without it, the pod's own cloud
                            identity is used.
                          properties:
                            name:
                              description: A Secret in the resource's namespace. Only the pods' agents read it.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                          required:
                          - name
                          type: object
                        sha256:
                          maxLength: 64
                          pattern: ^[0-9a-fA-F]{64}$
                          type: string
                          description: The archive's checksum.
                      required:
                      - uri
                      type: object
                      x-kubernetes-validations:
                      - message: a file from http:// can be changed in transit; give its sha256, or use https://
                        rule: has(self.sha256) || !self.uri.startsWith('http://')
                    files:
                      description: 'Files by their path in the model''s folder, such as `1/model.py`: over the source,
                        or without one.'
                      maxProperties: 256
                      type: object
                      additionalProperties:
                        description: One file or folder of a model, given inline or by URI.
                        properties:
                          uri:
                            maxLength: 4096
                            pattern: ^(pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/.*)?|(s3|gs|az)://[A-Za-z0-9$][-A-Za-z0-9._]*(/.*)?|hf://[-A-Za-z0-9._]+/[-A-Za-z0-9._]+(@[^/]+)?(/.*)?|oci://([a-z0-9]+(([.]|__?|-+)[a-z0-9]+)*(:[A-Za-z0-9_][-A-Za-z0-9._]{0,127}|(:[A-Za-z0-9_][-A-Za-z0-9._]{0,127})?@sha256:[0-9a-f]{64})?|(([-A-Za-z0-9.]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?|[a-z0-9]+(([.]|__?|-+)[a-z0-9]+)*)(/[a-z0-9]+(([.]|__?|-+)[a-z0-9]+)*)+((:[A-Za-z0-9_][-A-Za-z0-9._]{0,127}|(:[A-Za-z0-9_][-A-Za-z0-9._]{0,127})?@sha256:[0-9a-f]{64})(/.*)?)?)|https?://([-A-Za-z0-9._]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?([/?][^#]*)?)$
                            type: string
                            description: A file or a folder, in any of the source's schemes. It is taken as it is,
                              never unpacked.
                          secretRef:
                            description: The credentials, endpoint and CA for `uri`. Those of the source are not
                              used.
                            properties:
                              name:
                                description: A Secret in the resource's namespace. Only the pods' agents read it.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                            required:
                            - name
                            type: object
                          sha256:
                            maxLength: 64
                            pattern: ^[0-9a-fA-F]{64}$
                            type: string
                            description: The checksum of the file at `uri`.
                          inline:
                            maxLength: 262144
                            type: string
                            description: The file's text. A resource may have at most 256 KiB of inline text in
                              all.
                        type: object
                        x-kubernetes-validations:
                        - message: give exactly one of uri and inline
                          rule: has(self.uri) != has(self.inline)
                    version:
                      minimum: 0
                      type: integer
                      description: 'The one version to serve: short for `config.version_policy.specific.versions`.'
                    configPbtxt:
                      maxLength: 262144
                      type: string
                      description: The base config as text, which replaces the source's own config.pbtxt. `""` starts
                        from nothing.
                    config:
                      type: object
                      properties:
                        name:
                          description: Name of the model. Leave it out, or repeat the model's key.
                          type: string
                        platform:
                          description: Kind of model file, such as tensorrt_plan or onnxruntime_onnx; or ensemble.
                          type: string
                        backend:
                          description: Backend that runs the model, such as python, onnxruntime, tensorrt or pytorch.
                          type: string
                        runtime:
                          description: File name of the backend library to use, where a backend has several.
                          type: string
                        version_policy:
                          description: 'Which version folders are served. Default: the highest.'
                          type: object
                          properties:
                            latest:
                              description: Serve the highest-numbered versions.
                              type: object
                              properties:
                                num_versions:
                                  description: How many versions to serve; at least 1.
                                  type: integer
                                  format: int64
                                  minimum: 0
                                  maximum: 4294967295
                            all:
                              description: Serve every version. Write an empty object.
                              type: object
                            specific:
                              description: Serve the listed versions.
                              type: object
                              properties:
                                versions:
                                  description: Numbers of the version folders to serve.
                                  type: array
                                  items:
                                    type: integer
                                    format: int64
                          x-kubernetes-validations:
                          - rule: '!(has(self.latest) && has(self.all) || has(self.latest) && has(self.specific)
                              || has(self.all) && has(self.specific))'
                            message: latest, all and specific exclude each other. Keep one.
                        max_batch_size:
                          description: Largest batch. Above 0, every tensor gains a leading batch dimension.
                          type: integer
                          format: int32
                          minimum: 0
                        input:
                          description: Tensors that a request carries. Many backends can read them from the model.
                          type: array
                          items:
                            type: object
                            properties:
                              name:
                                description: Name of the tensor, as the model knows it.
                                type: string
                              data_type:
                                description: Type of the elements.
                                type: string
                                enum:
                                - TYPE_INVALID
                                - TYPE_BOOL
                                - TYPE_UINT8
                                - TYPE_UINT16
                                - TYPE_UINT32
                                - TYPE_UINT64
                                - TYPE_INT8
                                - TYPE_INT16
                                - TYPE_INT32
                                - TYPE_INT64
                                - TYPE_FP16
                                - TYPE_FP32
                                - TYPE_FP64
                                - TYPE_STRING
                                - TYPE_BF16
                              format:
                                description: Image layout, as a hint to clients. An image has three dims.
                                type: string
                                enum:
                                - FORMAT_NONE
                                - FORMAT_NHWC
                                - FORMAT_NCHW
                              dims:
                                description: Shape without the batch dimension; -1 stands for any size.
                                type: array
                                items:
                                  type: integer
                                  format: int64
                              reshape:
                                description: The shape that the model itself uses, where it differs from what clients
                                  see in dims.
                                type: object
                                properties:
                                  shape:
                                    description: Shape with as many elements as dims; empty for one scalar per item.
                                    type: array
                                    items:
                                      type: integer
                                      format: int64
                              is_shape_tensor:
                                description: The tensor's values describe a shape. TensorRT only.
                                type: boolean
                              allow_ragged_batch:
                                description: Batch requests even if this input's shape differs between them.
                                type: boolean
                              optional:
                                description: A request may leave this input out.
                                type: boolean
                              is_non_linear_format_io:
                                description: The tensor has a vectorised memory layout. TensorRT only.
                                type: boolean
                        output:
                          description: Tensors that a response carries. Many backends can read them from the model.
                          type: array
                          items:
                            type: object
                            properties:
                              name:
                                description: Name of the tensor, as the model knows it.
                                type: string
                              data_type:
                                description: Type of the elements.
                                type: string
                                enum:
                                - TYPE_INVALID
                                - TYPE_BOOL
                                - TYPE_UINT8
                                - TYPE_UINT16
                                - TYPE_UINT32
                                - TYPE_UINT64
                                - TYPE_INT8
                                - TYPE_INT16
                                - TYPE_INT32
                                - TYPE_INT64
                                - TYPE_FP16
                                - TYPE_FP32
                                - TYPE_FP64
                                - TYPE_STRING
                                - TYPE_BF16
                              dims:
                                description: Shape without the batch dimension; -1 stands for any size.
                                type: array
                                items:
                                  type: integer
                                  format: int64
                              reshape:
                                description: The shape that the model itself uses, where it differs from what clients
                                  see in dims.
                                type: object
                                properties:
                                  shape:
                                    description: Shape with as many elements as dims; empty for one scalar per item.
                                    type: array
                                    items:
                                      type: integer
                                      format: int64
                              label_filename:
                                description: File in the model's folder with one class name per line.
                                type: string
                              is_shape_tensor:
                                description: The tensor's values describe a shape. TensorRT only.
                                type: boolean
                              is_non_linear_format_io:
                                description: The tensor has a vectorised memory layout. TensorRT only.
                                type: boolean
                        batch_input:
                          description: Extra inputs that Triton computes for each batch, to describe ragged inputs.
                          type: array
                          items:
                            type: object
                            properties:
                              kind:
                                description: What is computed from the source input.
                                type: string
                                enum:
                                - BATCH_ELEMENT_COUNT
                                - BATCH_ACCUMULATED_ELEMENT_COUNT
                                - BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO
                                - BATCH_MAX_ELEMENT_COUNT_AS_SHAPE
                                - BATCH_ITEM_SHAPE
                                - BATCH_ITEM_SHAPE_FLATTEN
                              target_name:
                                description: Names under which the model receives the result.
                                type: array
                                items:
                                  type: string
                              data_type:
                                description: 'Type of the result: TYPE_INT32 or TYPE_FP32.'
                                type: string
                                enum:
                                - TYPE_INVALID
                                - TYPE_BOOL
                                - TYPE_UINT8
                                - TYPE_UINT16
                                - TYPE_UINT32
                                - TYPE_UINT64
                                - TYPE_INT8
                                - TYPE_INT16
                                - TYPE_INT32
                                - TYPE_INT64
                                - TYPE_FP16
                                - TYPE_FP32
                                - TYPE_FP64
                                - TYPE_STRING
                                - TYPE_BF16
                              source_input:
                                description: The one input that the result is computed from.
                                type: array
                                items:
                                  type: string
                        batch_output:
                          description: Outputs that Triton splits among the requests by the shape of an input.
                          type: array
                          items:
                            type: object
                            properties:
                              target_name:
                                description: Outputs to split.
                                type: array
                                items:
                                  type: string
                              kind:
                                description: How they are split.
                                type: string
                                enum:
                                - BATCH_SCATTER_WITH_INPUT_SHAPE
                              source_input:
                                description: The one input whose shape gives each request's share.
                                type: array
                                items:
                                  type: string
                        optimization:
                          description: Tuning of how the backend runs the model.
                          type: object
                          properties:
                            graph:
                              description: Graph optimisation by the framework.
                              type: object
                              properties:
                                level:
                                  description: Level; its meaning depends on the backend. 0 is the default.
                                  type: integer
                                  format: int32
                            priority:
                              description: CUDA stream priority against other models. TensorRT only.
                              type: string
                              enum:
                              - PRIORITY_DEFAULT
                              - PRIORITY_MAX
                              - PRIORITY_MIN
                            cuda:
                              description: CUDA settings. TensorRT only.
                              type: object
                              properties:
                                graphs:
                                  description: Record the model's work as CUDA graphs and replay them.
                                  type: boolean
                                busy_wait_events:
                                  description: 'Spin while waiting for the GPU: less latency, more CPU.'
                                  type: boolean
                                graph_spec:
                                  description: Shapes for which graphs are recorded.
                                  type: array
                                  items:
                                    type: object
                                    properties:
                                      batch_size:
                                        description: Batch size of the graph; 0 if the model does not batch.
                                        type: integer
                                        format: int32
                                      input:
                                        description: Shape of each input, by name.
                                        type: object
                                        additionalProperties:
                                          type: object
                                          properties:
                                            dim:
                                              description: Sizes, without the batch dimension.
                                              type: array
                                              items:
                                                type: integer
                                                format: int64
                                      graph_lower_bound:
                                        description: Smallest request that may also use this graph.
                                        type: object
                                        properties:
                                          batch_size:
                                            description: Smallest batch size.
                                            type: integer
                                            format: int32
                                          input:
                                            description: Smallest shape of each input, by name.
                                            type: object
                                            additionalProperties:
                                              type: object
                                              properties:
                                                dim:
                                                  description: Sizes, without the batch dimension.
                                                  type: array
                                                  items:
                                                    type: integer
                                                    format: int64
                                output_copy_stream:
                                  description: Copy outputs on a CUDA stream of their own.
                                  type: boolean
                            execution_accelerators:
                              description: Libraries that take over parts of the model, such as TensorRT.
                              type: object
                              properties:
                                gpu_execution_accelerator:
                                  description: Accelerators for instances on a GPU, the most preferred first.
                                  type: array
                                  items:
                                    type: object
                                    properties:
                                      name:
                                        description: Name of the accelerator, such as tensorrt or openvino.
                                        type: string
                                      parameters:
                                        description: Its settings.
                                        type: object
                                        additionalProperties:
                                          type: string
                                cpu_execution_accelerator:
                                  description: Accelerators for instances on the CPU, the most preferred first.
                                  type: array
                                  items:
                                    type: object
                                    properties:
                                      name:
                                        description: Name of the accelerator, such as tensorrt or openvino.
                                        type: string
                                      parameters:
                                        description: Its settings.
                                        type: object
                                        additionalProperties:
                                          type: string
                            input_pinned_memory:
                              description: Copy inputs through page-locked memory. On by default.
                              type: object
                              properties:
                                enable:
                                  description: Whether page-locked memory is used.
                                  type: boolean
                            output_pinned_memory:
                              description: Copy outputs through page-locked memory. On by default.
                              type: object
                              properties:
                                enable:
                                  description: Whether page-locked memory is used.
                                  type: boolean
                            gather_kernel_buffer_threshold:
                              description: From this many buffers on, gather inputs on the GPU; 0 is never.
                              type: integer
                              format: int64
                              minimum: 0
                              maximum: 4294967295
                            eager_batching:
                              description: Start on the next batch before the instance is free.
                              type: boolean
                        dynamic_batching:
                          description: Combine separate requests into batches. An empty object turns it on.
                          type: object
                          properties:
                            preferred_batch_size:
                              description: Batch sizes that are sent at once, without waiting for more; each at
                                most max_batch_size.
                              type: array
                              items:
                                type: integer
                                format: int32
                              maxItems: 4096
                            max_queue_delay_microseconds:
                              description: How long a request may wait for others to join its batch.
                              type: integer
                              format: int64
                              minimum: 0
                            preserve_ordering:
                              description: Send responses in the order in which the requests came.
                              type: boolean
                            priority_levels:
                              description: Number of priorities. Level 1 is served first.
                              type: integer
                              format: int64
                              minimum: 0
                            default_priority_level:
                              description: Level of a request that names none, from 1 to priority_levels.
                              type: integer
                              format: int64
                              minimum: 0
                            default_queue_policy:
                              description: Queue limits for levels that have none of their own.
                              type: object
                              properties:
                                timeout_action:
                                  description: Whether a request that has waited too long fails, or moves to the
                                    back.
                                  type: string
                                  enum:
                                  - REJECT
                                  - DELAY
                                default_timeout_microseconds:
                                  description: How long a request may wait; 0 is for ever.
                                  type: integer
                                  format: int64
                                  minimum: 0
                                allow_timeout_override:
                                  description: Let a request ask for a shorter timeout.
                                  type: boolean
                                max_queue_size:
                                  description: How many requests may wait before more are refused; 0 is no limit.
                                  type: integer
                                  format: int64
                                  minimum: 0
                                  maximum: 4294967295
                            priority_queue_policy:
                              description: Queue limits for single levels, keyed by the level's number.
                              type: object
                              additionalProperties:
                                type: object
                                properties:
                                  timeout_action:
                                    description: Whether a request that has waited too long fails, or moves to the
                                      back.
                                    type: string
                                    enum:
                                    - REJECT
                                    - DELAY
                                  default_timeout_microseconds:
                                    description: How long a request may wait; 0 is for ever.
                                    type: integer
                                    format: int64
                                    minimum: 0
                                  allow_timeout_override:
                                    description: Let a request ask for a shorter timeout.
                                    type: boolean
                                  max_queue_size:
                                    description: How many requests may wait before more are refused; 0 is no limit.
                                    type: integer
                                    format: int64
                                    minimum: 0
                                    maximum: 4294967295
                              maxProperties: 64
                              x-kubernetes-validations:
                              - rule: self.all(key, key.matches('^[0-9]+$'))
                                message: priority_queue_policy is keyed by priority level. Use numbers as keys.
                          x-kubernetes-validations:
                          - rule: '!has(self.priority_levels) || !has(self.default_priority_level) || self.priority_levels
                              == 0 || self.default_priority_level >= 1 && self.default_priority_level <= self.priority_levels'
                            message: default_priority_level names no level. Use a number from 1 to priority_levels.
                          - rule: '!has(self.preserve_ordering) || !self.preserve_ordering || !has(self.priority_levels)
                              || self.priority_levels <= 1'
                            message: priority_levels reorder requests, which preserve_ordering forbids. Remove one
                              of the two.
                        sequence_batching:
                          description: Send all requests of a sequence to one instance, for models with state.
                          type: object
                          properties:
                            direct:
                              description: Keep each sequence in one slot of the batch. The default.
                              type: object
                              properties:
                                max_queue_delay_microseconds:
                                  description: How long a request may wait for others to join its batch.
                                  type: integer
                                  format: int64
                                  minimum: 0
                                minimum_slot_utilization:
                                  description: Share of the slots, from 0 to 1, that must be filled to end the wait.
                                  type: number
                                  minimum: 0
                                  maximum: 1
                            oldest:
                              description: Keep each sequence on one instance, and batch the oldest requests.
                              type: object
                              properties:
                                max_candidate_sequences:
                                  description: How many sequences one instance holds at a time.
                                  type: integer
                                  format: int32
                                preferred_batch_size:
                                  description: Batch sizes that are sent at once, without waiting for more; each
                                    at most max_batch_size.
                                  type: array
                                  items:
                                    type: integer
                                    format: int32
                                  maxItems: 4096
                                max_queue_delay_microseconds:
                                  description: How long a request may wait for others to join its batch.
                                  type: integer
                                  format: int64
                                  minimum: 0
                                preserve_ordering:
                                  description: Send responses in the order in which the requests came.
                                  type: boolean
                            max_sequence_idle_microseconds:
                              description: 'How long a silent sequence keeps its place. Default: one second.'
                              type: integer
                              format: int64
                              minimum: 0
                            control_input:
                              description: Inputs through which Triton tells the model about the sequence.
                              type: array
                              items:
                                type: object
                                properties:
                                  name:
                                    description: Name of the model's input that receives the signal.
                                    type: string
                                  control:
                                    description: The signal that it carries.
                                    type: array
                                    items:
                                      type: object
                                      properties:
                                        kind:
                                          description: 'Which signal: a sequence''s start, its end, a filled slot,
                                            or the sequence''s ID.'
                                          type: string
                                          enum:
                                          - CONTROL_SEQUENCE_START
                                          - CONTROL_SEQUENCE_READY
                                          - CONTROL_SEQUENCE_END
                                          - CONTROL_SEQUENCE_CORRID
                                        int32_false_true:
                                          description: The two integers that stand for false and true.
                                          type: array
                                          items:
                                            type: integer
                                            format: int32
                                        fp32_false_true:
                                          description: The two floats that stand for false and true.
                                          type: array
                                          items:
                                            type: number
                                        bool_false_true:
                                          description: The two booleans that stand for false and true.
                                          type: array
                                          items:
                                            type: boolean
                                        data_type:
                                          description: Type of the sequence ID. Only for CONTROL_SEQUENCE_CORRID.
                                          type: string
                                          enum:
                                          - TYPE_INVALID
                                          - TYPE_BOOL
                                          - TYPE_UINT8
                                          - TYPE_UINT16
                                          - TYPE_UINT32
                                          - TYPE_UINT64
                                          - TYPE_INT8
                                          - TYPE_INT16
                                          - TYPE_INT32
                                          - TYPE_INT64
                                          - TYPE_FP16
                                          - TYPE_FP32
                                          - TYPE_FP64
                                          - TYPE_STRING
                                          - TYPE_BF16
                            state:
                              description: Tensors that Triton carries from one request of a sequence to the next.
                              type: array
                              items:
                                type: object
                                properties:
                                  input_name:
                                    description: Input through which the model receives the state.
                                    type: string
                                  output_name:
                                    description: Output from which the next state is taken.
                                    type: string
                                  data_type:
                                    description: Type of the elements.
                                    type: string
                                    enum:
                                    - TYPE_INVALID
                                    - TYPE_BOOL
                                    - TYPE_UINT8
                                    - TYPE_UINT16
                                    - TYPE_UINT32
                                    - TYPE_UINT64
                                    - TYPE_INT8
                                    - TYPE_INT16
                                    - TYPE_INT32
                                    - TYPE_INT64
                                    - TYPE_FP16
                                    - TYPE_FP32
                                    - TYPE_FP64
                                    - TYPE_STRING
                                    - TYPE_BF16
                                  dims:
                                    description: Shape without the batch dimension; -1 stands for any size.
                                    type: array
                                    items:
                                      type: integer
                                      format: int64
                                  initial_state:
                                    description: The state at the start of a sequence. At most one entry.
                                    type: array
                                    items:
                                      type: object
                                      properties:
                                        data_type:
                                          description: Type of the elements; the same as the state's.
                                          type: string
                                          enum:
                                          - TYPE_INVALID
                                          - TYPE_BOOL
                                          - TYPE_UINT8
                                          - TYPE_UINT16
                                          - TYPE_UINT32
                                          - TYPE_UINT64
                                          - TYPE_INT8
                                          - TYPE_INT16
                                          - TYPE_INT32
                                          - TYPE_INT64
                                          - TYPE_FP16
                                          - TYPE_FP32
                                          - TYPE_FP64
                                          - TYPE_STRING
                                          - TYPE_BF16
                                        dims:
                                          description: Shape that fits the state's, without -1.
                                          type: array
                                          items:
                                            type: integer
                                            format: int64
                                        zero_data:
                                          description: Start with zeros.
                                          type: boolean
                                        data_file:
                                          description: Start with the raw bytes of this file in the model's initial_state/
                                            folder.
                                          type: string
                                        name:
                                          description: Name of this initial state.
                                          type: string
                                      x-kubernetes-validations:
                                      - rule: '!(has(self.zero_data) && has(self.data_file))'
                                        message: zero_data and data_file exclude each other. Keep one.
                                  use_same_buffer_for_input_output:
                                    description: Update the state in place.
                                    type: boolean
                                  use_growable_memory:
                                    description: Let the state grow in GPU memory without being copied.
                                    type: boolean
                            iterative_sequence:
                              description: The model puts each request back in the queue until it is finished.
                              type: boolean
                          x-kubernetes-validations:
                          - rule: '!(has(self.direct) && has(self.oldest))'
                            message: direct and oldest exclude each other. Keep one.
                        ensemble_scheduling:
                          description: 'Make this model a pipeline of other models. Needs platform: ensemble.'
                          type: object
                          properties:
                            step:
                              description: The models of the pipeline. Each runs as soon as its inputs exist.
                              type: array
                              items:
                                type: object
                                properties:
                                  model_name:
                                    description: The model to run.
                                    type: string
                                  model_version:
                                    description: Its version; -1 is the highest that is loaded.
                                    type: integer
                                    format: int64
                                  input_map:
                                    description: For each input of the model, the ensemble tensor that feeds it.
                                    type: object
                                    additionalProperties:
                                      type: string
                                  output_map:
                                    description: For each output of the model, the ensemble tensor that it becomes.
                                    type: object
                                    additionalProperties:
                                      type: string
                                  model_namespace:
                                    description: 'Reserved: Triton fills it in.'
                                    type: string
                            max_inflight_requests:
                              description: How many requests may be under way at a step; 0 is no limit.
                              type: integer
                              format: int64
                              minimum: 0
                              maximum: 4294967295
                        instance_group:
                          description: How many copies of the model run, and on which devices.
                          type: array
                          items:
                            type: object
                            properties:
                              name:
                                description: Name of the group, for logs.
                                type: string
                              kind:
                                description: Where instances run. KIND_AUTO takes GPUs if there are any; KIND_MODEL
                                  lets the model pick.
                                type: string
                                enum:
                                - KIND_AUTO
                                - KIND_GPU
                                - KIND_CPU
                                - KIND_MODEL
                              count:
                                description: Number of instances; for KIND_GPU, on each GPU.
                                type: integer
                                format: int32
                              rate_limiter:
                                description: What an instance must acquire before it runs.
                                type: object
                                properties:
                                  resources:
                                    description: Resources that an instance holds while it runs.
                                    type: array
                                    items:
                                      type: object
                                      properties:
                                        name:
                                          description: Name of the resource. Models that use the same name share
                                            it.
                                          type: string
                                        global:
                                          description: One pool for the server, not one for each device.
                                          type: boolean
                                        count:
                                          description: How many units an instance holds.
                                          type: integer
                                          format: int64
                                          minimum: 0
                                          maximum: 4294967295
                                  priority:
                                    description: 'Weight against other instances: 2 gets half the turns of 1.'
                                    type: integer
                                    format: int64
                                    minimum: 0
                                    maximum: 4294967295
                              gpus:
                                description: 'GPUs to use, numbered from 0 inside the pod. Default: all of them.'
                                type: array
                                items:
                                  type: integer
                                  format: int32
                              secondary_devices:
                                description: Further devices that the instances use.
                                type: array
                                items:
                                  type: object
                                  properties:
                                    kind:
                                      description: Kind of device.
                                      type: string
                                      enum:
                                      - KIND_NVDLA
                                    device_id:
                                      description: Number of the device.
                                      type: integer
                                      format: int64
                              profile:
                                description: Numbers of the TensorRT optimisation profiles to use, as strings.
                                type: array
                                items:
                                  type: string
                              passive:
                                description: Load the instances, but send them no requests.
                                type: boolean
                              host_policy:
                                description: Name of a --host-policy that binds the instances to cores or a NUMA
                                  node.
                                type: string
                            x-kubernetes-validations:
                            - rule: '!has(self.kind) || !has(self.gpus) || size(self.gpus) == 0 || !(self.kind in
                                [''KIND_CPU'', ''KIND_MODEL''])'
                              message: a KIND_CPU or KIND_MODEL group takes no gpus. Remove gpus, or use KIND_GPU.
                          maxItems: 256
                        default_model_filename:
                          description: Model file in each version folder, if not the backend's usual name.
                          type: string
                        cc_model_filenames:
                          description: Model file for each CUDA compute capability, such as 8.0.
                          type: object
                          additionalProperties:
                            type: string
                        metric_tags:
                          description: Extra labels on the model's metrics. Triton puts an underscore before each
                            key.
                          type: object
                          additionalProperties:
                            type: string
                          maxProperties: 64
                          x-kubernetes-validations:
                          - rule: self.all(key, key.matches('^[A-Za-z0-9][A-Za-z0-9_]*$'))
                            message: a metric_tags key that is no Prometheus label crashes Triton. Use letters,
                              digits and underscores, and do not start with an underscore.
                        parameters:
                          description: Settings that are passed to the backend or to the model's code.
                          type: object
                          additionalProperties:
                            type: object
                            properties:
                              string_value:
                                description: The value, always as a string.
                                type: string
                        model_warmup:
                          description: Requests that each instance runs before it takes traffic.
                          type: array
                          items:
                            type: object
                            properties:
                              name:
                                description: Name of the sample, for logs.
                                type: string
                              batch_size:
                                description: Size of the batch, from 1 to max_batch_size. To repeat the sample,
                                  use count.
                                type: integer
                                format: int64
                                minimum: 0
                                maximum: 4294967295
                              inputs:
                                description: Data for each input, by name, control inputs included.
                                type: object
                                additionalProperties:
                                  type: object
                                  properties:
                                    data_type:
                                      description: Type of the elements.
                                      type: string
                                      enum:
                                      - TYPE_INVALID
                                      - TYPE_BOOL
                                      - TYPE_UINT8
                                      - TYPE_UINT16
                                      - TYPE_UINT32
                                      - TYPE_UINT64
                                      - TYPE_INT8
                                      - TYPE_INT16
                                      - TYPE_INT32
                                      - TYPE_INT64
                                      - TYPE_FP16
                                      - TYPE_FP32
                                      - TYPE_FP64
                                      - TYPE_STRING
                                      - TYPE_BF16
                                    dims:
                                      description: Shape without the batch dimension, and without -1.
                                      type: array
                                      items:
                                        type: integer
                                        format: int64
                                    zero_data:
                                      description: Fill the input with zeros.
                                      type: boolean
                                    random_data:
                                      description: Fill the input with random bytes.
                                      type: boolean
                                    input_data_file:
                                      description: Fill it with the raw bytes of this file in the model's warmup/
                                        folder.
                                      type: string
                                  x-kubernetes-validations:
                                  - rule: '!(has(self.zero_data) && has(self.random_data) || has(self.zero_data)
                                      && has(self.input_data_file) || has(self.random_data) && has(self.input_data_file))'
                                    message: zero_data, random_data and input_data_file exclude each other. Keep
                                      one.
                              count:
                                description: 'How many times the sample runs. Default: once.'
                                type: integer
                                format: int64
                                minimum: 0
                                maximum: 4294967295
                          maxItems: 1024
                        model_operations:
                          description: Custom operations that the model needs.
                          type: object
                          properties:
                            op_library_filename:
                              description: Paths of the libraries with the operations.
                              type: array
                              items:
                                type: string
                        model_transaction_policy:
                          description: How responses relate to requests.
                          type: object
                          properties:
                            decoupled:
                              description: A request may get any number of responses, over a gRPC stream.
                              type: boolean
                        model_repository_agents:
                          description: Plug-ins that act on the model's files as it loads and unloads.
                          type: object
                          properties:
                            agents:
                              description: The plug-ins, in the order in which they run.
                              type: array
                              items:
                                type: object
                                properties:
                                  name:
                                    description: Name of the plug-in.
                                    type: string
                                  parameters:
                                    description: Its settings.
                                    type: object
                                    additionalProperties:
                                      type: string
                        response_cache:
                          description: Answer repeated requests from memory.
                          type: object
                          properties:
                            enable:
                              description: Whether this model's responses are cached.
                              type: boolean
                        model_metrics:
                          description: Settings for single metrics of this model.
                          type: object
                          properties:
                            metric_control:
                              description: One entry for each metric that is changed.
                              type: array
                              items:
                                type: object
                                properties:
                                  metric_identifier:
                                    description: Which metric.
                                    type: object
                                    properties:
                                      family:
                                        description: Name of the metric.
                                        type: string
                                  histogram_options:
                                    description: Its settings, if it is a histogram.
                                    type: object
                                    properties:
                                      buckets:
                                        description: Upper bounds of the buckets, ascending.
                                        type: array
                                        items:
                                          type: number
                      x-kubernetes-validations:
                      - rule: '!(has(self.dynamic_batching) && has(self.sequence_batching) || has(self.dynamic_batching)
                          && has(self.ensemble_scheduling) || has(self.sequence_batching) && has(self.ensemble_scheduling))'
                        message: dynamic_batching, sequence_batching and ensemble_scheduling exclude each other.
                          Keep one.
                      - rule: '!has(self.max_batch_size) || !has(self.model_warmup) || !self.model_warmup.exists(w,
                          has(w.batch_size) && w.batch_size > (self.max_batch_size > 1 ? self.max_batch_size : 1))'
                        message: 'a model_warmup batch_size exceeds max_batch_size. To repeat a sample, use batch_size:
                          1 and count.'
                        messageExpression: '''model_warmup has batch_size %d, but max_batch_size is %d. To run the
                          sample %d times, use batch_size: 1 and count: %d.''.format([self.model_warmup.filter(w,
                          has(w.batch_size) && w.batch_size > (self.max_batch_size > 1 ? self.max_batch_size : 1))[0].batch_size,
                          self.max_batch_size, self.model_warmup.filter(w, has(w.batch_size) && w.batch_size > (self.max_batch_size
                          > 1 ? self.max_batch_size : 1))[0].batch_size, self.model_warmup.filter(w, has(w.batch_size)
                          && w.batch_size > (self.max_batch_size > 1 ? self.max_batch_size : 1))[0].batch_size])'
                        fieldPath: .model_warmup
                      - rule: '!has(self.max_batch_size) || self.max_batch_size == 0 || !has(self.dynamic_batching)
                          || !has(self.dynamic_batching.preferred_batch_size) || self.dynamic_batching.preferred_batch_size.all(size,
                          size <= self.max_batch_size)'
                        message: a preferred_batch_size exceeds max_batch_size. Remove it, or raise max_batch_size.
                        fieldPath: .dynamic_batching.preferred_batch_size
                      - rule: '!has(self.max_batch_size) || self.max_batch_size == 0 || !has(self.sequence_batching)
                          || !has(self.sequence_batching.oldest) || !has(self.sequence_batching.oldest.preferred_batch_size)
                          || self.sequence_batching.oldest.preferred_batch_size.all(size, size <= self.max_batch_size)'
                        message: a preferred_batch_size exceeds max_batch_size. Remove it, or raise max_batch_size.
                        fieldPath: .sequence_batching.oldest.preferred_batch_size
                      - rule: '!has(self.response_cache) || !has(self.response_cache.enable) || !self.response_cache.enable
                          || !has(self.sequence_batching)'
                        message: response_cache cannot be used with sequence_batching. Remove response_cache.
                      - rule: '!has(self.ensemble_scheduling) || !(has(self.optimization) || has(self.instance_group)
                          && size(self.instance_group) > 0 || has(self.model_warmup) && size(self.model_warmup)
                          > 0)'
                        message: an ensemble takes no instance_group, optimization or model_warmup. Set them on
                          its members.
                      description: Triton's ModelConfig in its own snake_case, merged into the base config. Messages
                        and maps merge, lists and scalars replace, and one member of a oneof replaces the other.
                    configUnset:
                      description: Fields to take out of the base config, as dotted paths such as `dynamic_batching`.
                      items:
                        type: string
                      maxItems: 64
                      type: array
                    calls:
                      description: Other models of this resource that this one calls through BLS, or whose files
                        it reads. List those that the operator cannot find in the code, as when a name is computed.
                        They are loaded first, and cannot be removed.
                      items:
                        maxLength: 128
                        pattern: ^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$
                        type: string
                      maxItems: 64
                      type: array
                    checks:
                      description: Requests that a candidate must answer correctly before it takes traffic, and
                        again during holds.
                      items:
                        description: A request, and the answer that a model must give to it.
                        properties:
                          name:
                            description: What to call the check when it fails.
                            maxLength: 128
                            minLength: 1
                            type: string
                          inputs:
                            description: The request.
                            items:
                              description: One input tensor of a check's request.
                              oneOf:
                              - required:
                                - data
                              - required:
                                - file
                              properties:
                                name:
                                  description: The input's name.
                                  type: string
                                datatype:
                                  description: 'Its type, as in an inference request: FP32, INT64, BYTES and so
                                    on.'
                                  enum:
                                  - BOOL
                                  - UINT8
                                  - UINT16
                                  - UINT32
                                  - UINT64
                                  - INT8
                                  - INT16
                                  - INT32
                                  - INT64
                                  - FP16
                                  - BF16
                                  - FP32
                                  - FP64
                                  - BYTES
                                  type: string
                                shape:
                                  description: Its shape, with the batch dimension if the model has one.
                                  items:
                                    minimum: 0
                                    type: integer
                                  type: array
                                data:
                                  items:
                                    x-kubernetes-preserve-unknown-fields: true
                                  maxItems: 65536
                                  type: array
                                  description: Its values row by row, flat or nested. Give either this or `file`.
                                file:
                                  maxLength: 1024
                                  pattern: ^((\.?[^./]|\.\.[^/])[^/]*/)*(\.?[^./]|\.\.[^/])[^/]*$
                                  type: string
                                  description: 'A file in the model''s folder with its values: a .npy file, raw
                                    bytes as for a warm-up, or for one BYTES element, any file, such as an image.
                                    The input files of a check may have 16 MiB in all.'
                              required:
                              - name
                              - datatype
                              - shape
                              type: object
                            type: array
                          parameters:
                            description: The request's parameters, such as `priority` or the model's own. Each is
                              a string, a number or a boolean.
                            maxProperties: 64
                            type: object
                            additionalProperties:
                              x-kubernetes-preserve-unknown-fields: true
                          outputs:
                            description: The right answer. Without outputs, any answer that is not an error passes.
                            items:
                              description: One output tensor that a check expects.
                              not:
                                anyOf:
                                - required:
                                  - data
                                  - file
                                - not:
                                    anyOf:
                                    - required:
                                      - data
                                    - required:
                                      - file
                                  required:
                                  - metric
                              properties:
                                name:
                                  description: The output's name.
                                  type: string
                                shape:
                                  items:
                                    minimum: 0
                                    type: integer
                                  type: array
                                  description: The shape that it must have. Without this, only the values are compared.
                                metric:
                                  enum:
                                  - cosine
                                  - topK
                                  type: string
                                  description: 'How each row is compared with `data` or `file`: by cosine similarity,
                                    or by where its `k` highest values are. Without this, every value must be within
                                    the check''s tolerance.'
                                k:
                                  minimum: 1
                                  type: integer
                                  description: 'For topK: how many of a row''s highest values are compared, in any
                                    order.'
                                threshold:
                                  exclusiveMinimum: true
                                  maximum: 1
                                  type: number
                                  description: The lowest cosine similarity that passes, by default 0.99, or the
                                    lowest share of the top k that must be right, by default 1.
                                  minimum: 0
                                data:
                                  items:
                                    x-kubernetes-preserve-unknown-fields: true
                                  maxItems: 65536
                                  type: array
                                  description: The values that it must have, flat or nested. A streaming model's
                                    responses are joined in order.
                                file:
                                  maxLength: 1024
                                  pattern: ^((\.?[^./]|\.\.[^/])[^/]*/)*(\.?[^./]|\.\.[^/])[^/]*$
                                  type: string
                                  description: A file in the model's folder with those values, in place of `data`,
                                    in the same formats as an input's.
                              required:
                              - name
                              type: object
                              x-kubernetes-validations:
                              - message: k goes with metric topK; give both or neither
                                rule: has(self.k) == (has(self.metric) && self.metric == 'topK')
                              - message: threshold needs a metric; add one, or set the check's tolerance instead
                                rule: '!has(self.threshold) || has(self.metric)'
                            type: array
                          tolerance:
                            description: 'How far a floating-point value may be off: absolutely up to 1, in proportion
                              above it. Default: 1e-05.'
                            minimum: 0
                            type: number
                        required:
                        - name
                        - inputs
                        type: object
                      maxItems: 32
                      type: array
                  type: object
                  x-kubernetes-validations:
                  - message: version is short for config.version_policy; give only one of them
                    rule: '!has(self.version) || !has(self.config) || !has(self.config.version_policy)'
              server:
                description: The pods. Changing anything here but `logging`, `tracing` and `watchdog` replaces them.
                properties:
                  image:
                    description: Triton's image, with `tritonserver`, `sh` and `sleep` on its PATH. It has no default,
                      so that upgrading the operator never changes Triton.
                    minLength: 1
                    type: string
                  resources:
                    description: Resources of Triton's container, as in any pod.
                    properties:
                      limits:
                        description: The most that Triton's container may use. GPUs and MIG slices go here.
                        type: object
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                      requests:
                        description: What is reserved for Triton's container.
                        type: object
                        additionalProperties:
                          x-kubernetes-preserve-unknown-fields: true
                      claims:
                        description: Dynamic resource claims, declared in `podTemplate.spec.resourceClaims`.
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                    type: object
                  shmSize:
                    description: 'The size of /dev/shm, through which the Python backend passes tensors. Default:
                      "1Gi".'
                    maxLength: 32
                    pattern: ^[0-9]{1,18}(\.[0-9]+)?([kMGT]|[KMGT]i)?$
                    type: string
                  storageSize:
                    maxLength: 32
                    pattern: ^[0-9]{1,18}(\.[0-9]+)?([kMGT]|[KMGT]i)?$
                    type: string
                    description: The most disk that a pod's model files may take. Leave room for two revisions.
                  cacheClaim:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: A PVC that keeps fetched files across pods. For pods on several nodes it must be
                      ReadWriteMany.
                  cacheSize:
                    maxLength: 32
                    pattern: ^[0-9]{1,18}(\.[0-9]+)?([kMGT]|[KMGT]i)?$
                    type: string
                    description: The most that the cache may take of that PVC. Without it, the file system's free
                      space is the bound.
                  writablePaths:
                    description: Folders of the image in which a backend must write, besides /tmp and its home.
                      Each starts empty.
                    items:
                      maxLength: 1024
                      type: string
                    maxItems: 16
                    type: array
                  args:
                    description: More flags for Triton. Those that would take control from the operator are refused.
                    items:
                      type: string
                    maxItems: 128
                    type: array
                  env:
                    description: Environment variables of Triton's container.
                    items:
                      properties:
                        name:
                          description: The variable's name.
                          minLength: 1
                          type: string
                        value:
                          type: string
                          description: Its value.
                        valueFrom:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          description: Where to take its value from, as in any container.
                      required:
                      - name
                      type: object
                    type: array
                  podTemplate:
                    description: Fields to merge into the pod template (`metadata` and `spec`), such as a service
                      account or tolerations. Containers, volumes, env, imagePullSecrets, volumeMounts and ports
                      merge by their keys. Other lists are replaced, and `$patch` is not supported. The containers
                      are named `triton` and `agent`.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  logging:
                    description: Triton's log settings, changed in the running servers.
                    properties:
                      log_verbose_level:
                        maximum: 1000
                        minimum: 0
                        type: integer
                        description: How much verbose logging there is; 0 is none.
                      log_info:
                        type: boolean
                        description: Whether to log information.
                      log_warning:
                        type: boolean
                        description: Whether to log warnings.
                      log_error:
                        type: boolean
                        description: Whether to log errors. Without them, the cause of some failed loads cannot
                          be reported.
                      log_format:
                        enum:
                        - default
                        - ISO8601
                        type: string
                        description: The format of a line's time.
                    type: object
                  tracing:
                    description: Triton's trace settings, changed in the running servers.
                    properties:
                      trace_level:
                        items:
                          enum:
                          - 'OFF'
                          - TIMESTAMPS
                          - TENSORS
                          type: string
                        minItems: 1
                        type: array
                        description: What to trace. Say where traces go with `--trace-config` in `args`.
                      trace_rate:
                        minimum: 1
                        type: integer
                        description: Trace one request in this many.
                      log_frequency:
                        minimum: 0
                        type: integer
                        description: Write a trace file after this many traces; 0 writes one file, at exit.
                    type: object
                  watchdog:
                    description: When a pod restarts a Triton that hangs, changed in the running pods.
                    properties:
                      unresponsiveAfter:
                        description: 'How long Triton may answer no health call. The time until it first answers
                          does not count. Default: "2m".'
                        maxLength: 32
                        pattern: ^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$
                        type: string
                      stuckAfter:
                        maxLength: 32
                        pattern: ^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$
                        type: string
                        description: How long requests may wait for a model that finishes none. Set it above your
                          longest request. Without it, there is only a warning, after 10 minutes. A decoupled model
                          only ever gets the warning.
                    type: object
                required:
                - image
                type: object
              service:
                description: The Service in front of the pods.
                properties:
                  name:
                    maxLength: 63
                    pattern: ^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$
                    type: string
                    description: The Service's name. The default is the resource's name.
                  adopt:
                    description: 'Take over an existing Service of that name, at its address and ports, once all
                      pods are ready. The operator never deletes that Service, and gives it back when this is removed.
                      Default: false.'
                    type: boolean
                  type:
                    description: 'The Service''s type. Default: "ClusterIP".'
                    enum:
                    - ClusterIP
                    - NodePort
                    - LoadBalancer
                    type: string
                  headless:
                    description: 'Give the Service no address of its own, so that DNS lists the pods and gRPC clients
                      can balance. Default: false.'
                    type: boolean
                  sessionAffinity:
                    description: '`ClientIP` keeps a client on one pod, which sequence models need. Default: "None".'
                    enum:
                    - None
                    - ClientIP
                    type: string
                  annotations:
                    description: Annotations for the Service.
                    type: object
                    additionalProperties:
                      type: string
                  labels:
                    description: Labels for the Service.
                    type: object
                    additionalProperties:
                      type: string
                  loadBalancerSourceRanges:
                    description: The CIDRs from which a Service of type LoadBalancer takes connections. The default
                      is all.
                    items:
                      maxLength: 64
                      type: string
                    maxItems: 256
                    type: array
                type: object
                x-kubernetes-validations:
                - message: a headless Service has no address to publish; use type ClusterIP
                  rule: '!has(self.headless) || !self.headless || !has(self.type) || self.type == ''ClusterIP'''
              rollout:
                description: How a change reaches the pods.
                properties:
                  strategy:
                    description: '`Auto` changes models inside the running pods where that is safe, `InPlace` wherever
                      it is possible, and `RollingUpdate` never. Default: "Auto".'
                    enum:
                    - Auto
                    - InPlace
                    - RollingUpdate
                    type: string
                  maxSurge:
                    description: 'How many extra pods may run while pods are replaced. Default: 1.'
                    maxLength: 4
                    minimum: 0
                    pattern: ^(100|[1-9]?[0-9])%$
                    x-kubernetes-int-or-string: true
                  maxUnavailable:
                    description: 'How many pods may be missing while pods are replaced. A bad change can cost that
                      many. Default: 0.'
                    maxLength: 4
                    minimum: 0
                    pattern: ^(100|[1-9]?[0-9])%$
                    x-kubernetes-int-or-string: true
                  shadow:
                    description: Before the first step, try the candidate on copies of real requests, whose answers
                      no client gets.
                    properties:
                      requests:
                        description: 'How many requests are compared for each changed model. Default: 200.'
                        maximum: 1000000
                        minimum: 1
                        type: integer
                      timeout:
                        description: 'How long that may take. Then the rollout pauses, until enough requests have
                          come or it is promoted. Default: "10m".'
                        maxLength: 32
                        pattern: ^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$
                        type: string
                      compare:
                        description: Also compare values, by model. Without this, a candidate that only gives other
                          values passes.
                        maxProperties: 64
                        type: object
                        additionalProperties:
                          description: How the values of one model's answers are compared with the serving revision's.
                          properties:
                            outputs:
                              description: The outputs to compare. The default is all of them.
                              items:
                                maxLength: 128
                                minLength: 1
                                type: string
                              maxItems: 32
                              type: array
                            metric:
                              enum:
                              - cosine
                              - topK
                              type: string
                              description: 'How each row is compared: by cosine similarity, or by where its `k`
                                highest values are. Without this, every value must be within the tolerance.'
                            k:
                              minimum: 1
                              type: integer
                              description: 'For topK: how many of a row''s highest values are compared, in any order.'
                            threshold:
                              exclusiveMinimum: true
                              maximum: 1
                              type: number
                              description: The lowest cosine similarity that agrees, by default 0.99, or the lowest
                                share of the top k that must be the same, by default 1.
                              minimum: 0
                            tolerance:
                              description: 'Without a metric, how far a floating-point value may be off: absolutely
                                up to 1, in proportion above it. Default: 1e-05.'
                              minimum: 0
                              type: number
                            minAgreement:
                              description: 'The share of the answers in which each output must agree. Default: 1.'
                              exclusiveMinimum: true
                              maximum: 1
                              type: number
                              minimum: 0
                          type: object
                          x-kubernetes-validations:
                          - message: k goes with metric topK; give both or neither
                            rule: has(self.k) == (has(self.metric) && self.metric == 'topK')
                          - message: threshold needs a metric; add one, or set tolerance instead
                            rule: '!has(self.threshold) || has(self.metric)'
                      exclude:
                        description: Models that must get no copies, such as those with side effects. The models
                          that call them get none either.
                        items:
                          maxLength: 128
                          minLength: 1
                          type: string
                        maxItems: 64
                        type: array
                    type: object
                  steps:
                    description: 'The stages of a change in place; the remaining pods follow the last. Without steps:
                      one pod, then the rest.'
                    items:
                      description: One stage of a rollout in place.
                      properties:
                        pods:
                          description: 'How many pods serve the candidate in this step: a number, or a percentage
                            rounded up. At least 1.'
                          maxLength: 4
                          minimum: 0
                          pattern: ^(100|[1-9]?[0-9])%$
                          x-kubernetes-int-or-string: true
                        hold:
                          description: 'How long the rollout stays at this step. The checks are repeated meanwhile.
                            Default: "0s".'
                          maxLength: 32
                          pattern: ^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$
                          type: string
                        pause:
                          description: 'Stay at this step until `tritonctl rollout promote` is run. Default: false.'
                          type: boolean
                      required:
                      - pods
                      type: object
                    maxItems: 20
                    type: array
                  analysis:
                    description: Compare the candidate with the last good revision in every step, on real traffic.
                    properties:
                      maxErrorRate:
                        description: 'By how much the candidate''s share of failed requests may exceed the last
                          good revision''s. Default: 0.01.'
                        maximum: 1
                        minimum: 0
                        type: number
                      maxLatencyRatio:
                        description: 'The candidate''s mean latency, at most, as a multiple of the last good revision''s.
                          Default: 1.5.'
                        exclusiveMinimum: true
                        type: number
                        minimum: 0
                      minRequests:
                        description: 'How many requests each side needs before a changed model is judged. Default:
                          100.'
                        minimum: 1
                        type: integer
                    type: object
                  rollbackWindow:
                    description: 'Going back to one of this many earlier good revisions skips holds and pauses.
                      Going back to any good revision skips the shadow trial and the analysis. Default: 0.'
                    maximum: 10
                    minimum: 0
                    type: integer
                  refreshInterval:
                    description: 'How often to list the sources again, and to roll out what has changed there, such
                      as a new version under a `latest` policy. `0s` is never. Default: "0s".'
                    maxLength: 32
                    pattern: ^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$
                    type: string
                  drain:
                    description: 'How long a terminating pod goes on serving. It is part of the pod template. Default:
                      "8s".'
                    maxLength: 32
                    pattern: ^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$
                    type: string
                  keepOldVersion:
                    description: 'How long a replaced, lower version stays loaded for clients that ask for it by
                      number. Default: "0s".'
                    maxLength: 32
                    pattern: ^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$
                    type: string
                  progressDeadline:
                    description: 'How long a rollout may make no progress. Holds, pauses, image pulls, loads and
                      active downloads do not count. Default: "10m".'
                    maxLength: 32
                    pattern: ^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$
                    type: string
                  imagePullTimeout:
                    description: 'How long a new pod may take to pull its images. After that, `progressDeadline`
                      applies. Default: "1h".'
                    maxLength: 32
                    pattern: ^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$
                    type: string
                  loadTimeout:
                    description: 'How long one model may take to load. After that, its pod is replaced. Default:
                      "10m".'
                    maxLength: 32
                    pattern: ^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: with maxSurge 0 no pod could be replaced; set maxUnavailable to 1 or more
                  rule: '!has(self.maxSurge) || !(string(self.maxSurge) in [''0'', ''0%'']) || has(self.maxUnavailable)
                    && !(string(self.maxUnavailable) in [''0'', ''0%''])'
              autoscaling:
                description: Add instances, and then pods, while requests wait too long. Only `scaleToZero` goes
                  below the spec.
                properties:
                  targetQueueTime:
                    description: 'How long a request may wait for an instance, on average, beyond its batcher''s
                      own delay. Default: "10ms".'
                    maxLength: 32
                    pattern: ^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$
                    type: string
                  maxInstances:
                    description: For each model, the highest count of its first instance group. Other models scale
                      only by adding pods.
                    maxProperties: 64
                    type: object
                    additionalProperties:
                      maximum: 256
                      minimum: 1
                      type: integer
                  maxReplicas:
                    maximum: 10000
                    minimum: 1
                    type: integer
                    description: The highest number of pods. Without it, no pods are added to `replicas`.
                  scaleDownAfter:
                    description: 'How long fewer pods or instances must have been enough, before each step down.
                      Default: "2m".'
                    maxLength: 32
                    pattern: ^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$
                    type: string
                  scaleToZero:
                    description: Remove all pods while the models are idle, and start them again on a request. It
                      needs no other field.
                    properties:
                      idleAfter:
                        description: 'How long there must have been no inference, and no open stream or sequence.
                          Default: "15m".'
                        maxLength: 32
                        pattern: ^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$
                        type: string
                      wakeTimeout:
                        description: 'How long a request is held while the pods start. After that it is refused,
                          with the cause. Default: "5m".'
                        maxLength: 32
                        pattern: ^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$
                        type: string
                    type: object
                type: object
              suspend:
                description: 'Change nothing until this is false again. The servers go on serving, and the status
                  stays current. Default: false.'
                type: boolean
            required:
            - models
            - server
            type: object
            x-kubernetes-validations:
            - message: 'scaleToZero needs a Service with an address: the clients of a headless one connect to the
                pods'' own ports, and never reach the activator; remove service.headless'
              rule: '!has(self.autoscaling) || !has(self.autoscaling.scaleToZero) || !has(self.service) || !has(self.service.headless)
                || !self.service.headless'
          status:
            description: What is served.
            properties:
              observedGeneration:
                description: The generation that this status is about; -1 until the operator has seen the resource.
                type: integer
              conditions:
                description: The resource's health, in the form that kubectl, Helm and Flux read.
                items:
                  description: A standard Kubernetes status condition.
                  properties:
                    type:
                      description: Ready, Available, Reconciling, Stalled, Paused, Suspended, SourceChanged, ModelStuck
                        or AgentOutdated.
                      type: string
                    status:
                      description: Whether the condition is true.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: Why, in one word.
                      type: string
                    message:
                      description: Why, in full, with the fix where there is one.
                      type: string
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    observedGeneration:
                      description: The generation that this is about.
                      type: integer
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  - observedGeneration
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              replicas:
                description: The number of pods, apart from those that are terminating.
                type: integer
              readyReplicas:
                description: Pods that take traffic.
                type: integer
              updatedReplicas:
                description: Pods that serve `updateRevision`.
                type: integer
              selector:
                description: The pods' label selector, for autoscalers.
                type: string
              originalUid:
                type: string
                description: After a restore from a backup, the uid that the resource had before. Its pods keep
                  that in their label.
              currentRevision:
                description: The last good revision, on which every server starts.
                type: string
              updateRevision:
                description: The revision that the spec asks for, or that a refresh has found.
                type: string
              models:
                description: What the servers say that they serve.
                type: object
                additionalProperties:
                  description: What the pods serve of one model.
                  properties:
                    versions:
                      description: The versions that are ready on any pod.
                      items:
                        type: integer
                      type: array
                    instances:
                      description: The instances of each version on a pod; where pods differ, the fewest. An ensemble
                        has none.
                      type: integer
                  required:
                  - versions
                  - instances
                  type: object
              serviceName:
                type: string
                description: The Service that leads to the pods.
              endpoints:
                description: Where clients in the cluster reach the models.
                properties:
                  http:
                    type: string
                    description: Host and port for HTTP.
                  grpc:
                    type: string
                    description: Host and port for gRPC.
                  metrics:
                    type: string
                    description: Host and port for Prometheus metrics.
                type: object
              summary:
                description: The columns of `kubectl get`.
                properties:
                  models:
                    description: Each model with its versions.
                    type: string
                  pods:
                    description: Ready pods out of those wanted.
                    type: string
                required:
                - models
                - pods
                type: object
              autoscaling:
                description: What the autoscaler has added, and why.
                properties:
                  format:
                    description: The version of this record's format.
                    type: integer
                  replicas:
                    description: How many pods there should be, while that is more than `spec.replicas`.
                    type: integer
                  models:
                    description: The models whose queues have been too long.
                    type: object
                    additionalProperties:
                      description: The autoscaler's record for one model.
                      properties:
                        instances:
                          description: The count that every pod should have.
                          type: integer
                        least:
                          description: The count of the model's own config.
                          type: integer
                        strain:
                          description: The share of the time that instances were busy, when the queue was last too
                            long.
                          type: number
                        ceiling:
                          type: integer
                          description: The count beyond which instances did not help, or did not load.
                        ceilingUntil:
                          format: date-time
                          type: string
                          description: When more may be tried again.
                      required:
                      - instances
                      - least
                      type: object
                  growth:
                    description: Added instances that have yet to load everywhere, and to prove that they help.
                    properties:
                      model:
                        description: The model.
                        type: string
                      before:
                        description: Its count until now.
                        type: integer
                      after:
                        description: The count that is being tried.
                        type: integer
                      pod:
                        description: The pod that gets it first.
                        type: string
                      boot:
                        description: That pod's run of Triton.
                        type: string
                      since:
                        description: When that was decided.
                        format: date-time
                        type: string
                      executionSeconds:
                        description: How long an execution took before; 0 if too few had ended.
                        type: number
                      requestSeconds:
                        description: The same time, shared among the requests of its batch.
                        type: number
                    required:
                    - model
                    - before
                    - after
                    - pod
                    - boot
                    - since
                    - executionSeconds
                    - requestSeconds
                    type: object
                  revision:
                    description: The revision that the ceilings were found on.
                    type: string
                  patience:
                    description: The factor on `scaleDownAfter`. It doubles when a step down has to be undone soon.
                    type: integer
                  shrankAt:
                    format: date-time
                    type: string
                    description: When the last step down was, if none up has followed.
                  message:
                    description: The last decision, and its reason.
                    type: string
                  limited:
                    description: Why nothing is added, while a queue is too long all the same.
                    type: string
                type: object
              sleep:
                description: Under `scaleToZero`, whether it is asleep, and what that has saved.
                properties:
                  format:
                    description: The version of this record's format.
                    type: integer
                  phase:
                    description: Awake, FallingAsleep, Asleep or Waking.
                    enum:
                    - Awake
                    - FallingAsleep
                    - Asleep
                    - Waking
                    type: string
                  since:
                    description: When that phase began.
                    format: date-time
                    type: string
                  port:
                    description: The activator's HTTP port for this resource. Its gRPC port is the next one.
                    type: integer
                  watchedSince:
                    description: The activators report whether they have had a request since this time.
                    format: date-time
                    type: string
                  divertedAt:
                    format: date-time
                    type: string
                    description: Since when the Service has led only to the activator, although the pods still run.
                  freedAt:
                    format: date-time
                    type: string
                    description: When the last pod had gone.
                  startingSince:
                    format: date-time
                    type: string
                    description: Since when a change has waited for a pod that is starting on the last good revision.
                  wasAsleep:
                    description: Whether the pods are starting. If not, a request arrived before they were removed.
                    type: boolean
                  forChange:
                    description: Whether one pod runs only to roll out a change.
                    type: boolean
                  blocked:
                    description: Why it does not fall asleep.
                    type: string
                  failure:
                    description: Why it has not woken within `wakeTimeout`.
                    type: string
                  wakes:
                    description: How often it has woken.
                    type: integer
                  lastWakeSeconds:
                    type: number
                    description: How long the last wake took, until a pod was ready.
                  gpus:
                    description: The GPUs that its pods had when it last fell asleep.
                    type: number
                  gpuSeconds:
                    description: The GPU time that the earlier sleeps have saved.
                    type: number
                required:
                - since
                - port
                - watchedSince
                type: object
              rollout:
                description: The operator's own record, from which it resumes after a restart.
                properties:
                  format:
                    description: The version of this record's format.
                    type: integer
                  attempt:
                    description: The rollout that is under way, or that failed.
                    properties:
                      id:
                        description: Distinguishes this attempt from others at the same revision.
                        type: string
                      revision:
                        description: The candidate.
                        type: string
                      intent:
                        description: A digest of the models, server and rollout settings. A change to it repeats
                          a failed rollout.
                        type: string
                      checks:
                        description: A digest of the checks. If they change, the attempt starts over.
                        type: string
                      phase:
                        description: How far the attempt has come.
                        enum:
                        - Resolving
                        - Trying
                        - Shadowing
                        - Rolling
                        - RollingBack
                        - Failed
                        type: string
                      resolved:
                        description: Whether the candidate's versions and files have been pinned, in a ControllerRevision.
                        type: boolean
                      inPlace:
                        description: Whether the running pods take the change, in steps.
                        type: boolean
                      step:
                        description: The current step, from 0.
                        type: integer
                      holdingSince:
                        format: date-time
                        type: string
                        description: Since when all of the step's pods have served the candidate, or its shadow
                          trial has run.
                      startedAt:
                        format: date-time
                        type: string
                        description: When the operator first saw the change.
                      progressedAt:
                        description: When the rollout last made progress.
                        format: date-time
                        type: string
                      progress:
                        description: A digest of the phase, the step and the pods at that time.
                        type: string
                      work:
                        description: The most work that those pods have done. Doing the same work again is not progress.
                        type: integer
                      restores:
                        description: Whether the candidate gets the versions and files of the stored good revision
                          with the same spec.
                        type: boolean
                      recovers:
                        description: Whether the attempt only brings the last good revision back, after the status
                          was lost.
                        type: boolean
                      commitsAreGone:
                        description: Whether the sources could not be listed at that revision's commits, and are
                          listed as they are now.
                        type: boolean
                      excused:
                        description: The runs of Triton that crashed or hung, and whose failure is not held against
                          the candidate.
                        items:
                          type: string
                        type: array
                      before:
                        description: Some pods' counters before the rollout, for when no pod is left to compare
                          with.
                        items:
                          description: Triton's request counters for one model on one pod.
                          properties:
                            pod:
                              description: The pod.
                              type: string
                            model:
                              description: The model.
                              type: string
                            successes:
                              description: Requests answered.
                              type: integer
                            failures:
                              description: Requests that Triton counted as failed.
                              type: integer
                            nanoseconds:
                              description: The time that the answered requests took, together.
                              type: integer
                          required:
                          - pod
                          - model
                          type: object
                        type: array
                      baseline:
                        description: Some pods' counters when the step's hold, or the shadow trial, began.
                        items:
                          description: Triton's request counters for one model on one pod.
                          properties:
                            pod:
                              description: The pod.
                              type: string
                            model:
                              description: The model.
                              type: string
                            successes:
                              description: Requests answered.
                              type: integer
                            failures:
                              description: Requests that Triton counted as failed.
                              type: integer
                            nanoseconds:
                              description: The time that the answered requests took, together.
                              type: integer
                          required:
                          - pod
                          - model
                          type: object
                        type: array
                      failure:
                        description: What went wrong.
                        properties:
                          reason:
                            description: The kind of failure, in one word.
                            type: string
                          message:
                            description: What failed, why, and how to fix it.
                            type: string
                        required:
                        - reason
                        - message
                        type: object
                    required:
                    - id
                    - revision
                    - intent
                    - checks
                    - progressedAt
                    type: object
                  lastFailure:
                    description: The last rollout that failed, even if others have succeeded since.
                    properties:
                      reason:
                        description: The kind of failure, in one word.
                        type: string
                      message:
                        description: What failed, why, and how to fix it.
                        type: string
                      revision:
                        description: The candidate.
                        type: string
                      startedAt:
                        format: date-time
                        type: string
                        description: When the operator first saw the change.
                      endedAt:
                        format: date-time
                        type: string
                        description: When the rollback ended.
                      pods:
                        description: Some of the pods that took part. The one that failed comes first.
                        items:
                          type: string
                        type: array
                    required:
                    - reason
                    - message
                    - revision
                    type: object
                  shadow:
                    description: The shadow trial of the latest rollout.
                    properties:
                      revision:
                        description: The candidate.
                        type: string
                      outcome:
                        description: How the trial has ended.
                        enum:
                        - Running
                        - Passed
                        - Failed
                        - Promoted
                        - Skipped
                        type: string
                      message:
                        description: The evidence in words, and what was not compared.
                        type: string
                      id:
                        description: A digest of the pod and the settings that the counts are for.
                        type: string
                      models:
                        description: The counts, by the model that the clients asked for.
                        type: object
                        additionalProperties:
                          description: What became of the requests for one model.
                          properties:
                            seen:
                              description: The requests that passed through the proxy.
                              maximum: 9007199254740992
                              minimum: 0
                              type: integer
                            compared:
                              description: Those that the candidate was judged on.
                              maximum: 9007199254740992
                              minimum: 0
                              type: integer
                            answered:
                              description: Of those, the ones that both revisions answered without an error.
                              maximum: 9007199254740992
                              minimum: 0
                              type: integer
                            differed:
                              description: Of the compared ones, those with any difference.
                              maximum: 9007199254740992
                              minimum: 0
                              type: integer
                            differences:
                              description: How they differed.
                              items:
                                description: One way in which the candidate's answers differed from the serving
                                  revision's.
                                properties:
                                  kind:
                                    description: How they differed.
                                    enum:
                                    - error
                                    - timeout
                                    - missing
                                    - extra
                                    - type
                                    - rank
                                    - shape
                                    - nan
                                    - infinity
                                    - values
                                    type: string
                                  output:
                                    description: In which output. An error and a timeout have none.
                                    maxLength: 128
                                    type: string
                                  answers:
                                    description: How many did.
                                    maximum: 9007199254740992
                                    minimum: 0
                                    type: integer
                                required:
                                - kind
                                - answers
                                type: object
                              maxItems: 64
                              type: array
                            valuesCompared:
                              description: Under `compare`, in how many answers each output's values were compared.
                              maxProperties: 32
                              type: object
                              additionalProperties:
                                maximum: 9007199254740992
                                minimum: 0
                                type: integer
                            skipped:
                              description: The requests that could not be compared, by cause.
                              maxProperties: 32
                              type: object
                              additionalProperties:
                                maximum: 9007199254740992
                                minimum: 0
                                type: integer
                            servingMilliseconds:
                              description: The serving revision's mean latency, on the requests that both answered.
                              minimum: 0
                              type: number
                            candidateMilliseconds:
                              description: The candidate's, on the same requests.
                              minimum: 0
                              type: number
                          type: object
                    required:
                    - revision
                    type: object
                  keeping:
                    description: Old versions that stay loaded because of `keepOldVersion`.
                    items:
                      description: A replaced revision whose versions stay loaded for a while.
                      properties:
                        revision:
                          description: The replaced revision.
                          type: string
                        until:
                          description: When its versions are unloaded.
                          format: date-time
                          type: string
                      required:
                      - revision
                      - until
                      type: object
                    type: array
                  recovered:
                    description: Whether `currentRevision` was found in the stored revisions, and no rollout has
                      succeeded since.
                    type: boolean
                  promoted:
                    description: The value of the promote annotation that was last acted on.
                    type: string
                  promotedFully:
                    description: The value of the promote-full annotation that was last acted on.
                    type: string
                  retried:
                    description: The value of the retry annotation that was last acted on.
                    type: string
                  refreshed:
                    type: string
                    description: The value of the refresh annotation that was last acted on.
                  refreshFailure:
                    description: Why the last refresh could not list the sources.
                    properties:
                      reason:
                        description: The kind of failure, in one word.
                        type: string
                      message:
                        description: What failed, why, and how to fix it.
                        type: string
                    required:
                    - reason
                    - message
                    type: object
                  wanted:
                    description: The revision to roll out, if the spec alone does not say.
                    properties:
                      specId:
                        description: A digest of the spec that it is for.
                        type: string
                      revision:
                        description: The revision.
                        type: string
                      isRefresh:
                        description: Whether a refresh found the files. They are then never replaced by those of
                          an earlier revision.
                        type: boolean
                    required:
                    - specId
                    - revision
                    type: object
                type: object
            type: object
            default:
              observedGeneration: -1
