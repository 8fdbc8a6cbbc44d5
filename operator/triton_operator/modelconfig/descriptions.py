"""What `kubectl explain` says about each field of a model config, by message and field name.

The generated protobuf classes carry no comments. A test fails when a field has no entry here.
"""

_DIMS = "Shape without the batch dimension; -1 stands for any size."
_TYPE = "Type of the elements."
_PREFERRED = "Batch sizes that are sent at once, without waiting for more; each at most max_batch_size."
_DELAY = "How long a request may wait for others to join its batch."
_ORDERING = "Send responses in the order in which the requests came."
_TENSOR = {
    "name": "Name of the tensor, as the model knows it.",
    "data_type": _TYPE,
    "dims": _DIMS,
    "reshape": "The shape that the model itself uses, where it differs from what clients see in dims.",
    "is_shape_tensor": "The tensor's values describe a shape. TensorRT only.",
    "is_non_linear_format_io": "The tensor has a vectorised memory layout. TensorRT only.",
}

DESCRIPTIONS: dict[str, dict[str, str]] = {
    "ModelConfig": {
        "name": "Name of the model. Leave it out, or repeat the model's key.",
        "platform": "Kind of model file, such as tensorrt_plan or onnxruntime_onnx; or ensemble.",
        "backend": "Backend that runs the model, such as python, onnxruntime, tensorrt or pytorch.",
        "runtime": "File name of the backend library to use, where a backend has several.",
        "version_policy": "Which version folders are served. Default: the highest.",
        "max_batch_size": "Largest batch. Above 0, every tensor gains a leading batch dimension.",
        "input": "Tensors that a request carries. Many backends can read them from the model.",
        "output": "Tensors that a response carries. Many backends can read them from the model.",
        "batch_input": "Extra inputs that Triton computes for each batch, to describe ragged inputs.",
        "batch_output": "Outputs that Triton splits among the requests by the shape of an input.",
        "optimization": "Tuning of how the backend runs the model.",
        "dynamic_batching": "Combine separate requests into batches. An empty object turns it on.",
        "sequence_batching": "Send all requests of a sequence to one instance, for models with state.",
        "ensemble_scheduling": "Make this model a pipeline of other models. Needs platform: ensemble.",
        "instance_group": "How many copies of the model run, and on which devices.",
        "default_model_filename": "Model file in each version folder, if not the backend's usual name.",
        "cc_model_filenames": "Model file for each CUDA compute capability, such as 8.0.",
        "metric_tags": "Extra labels on the model's metrics. Triton puts an underscore before each key.",
        "parameters": "Settings that are passed to the backend or to the model's code.",
        "model_warmup": "Requests that each instance runs before it takes traffic.",
        "model_operations": "Custom operations that the model needs.",
        "model_transaction_policy": "How responses relate to requests.",
        "model_repository_agents": "Plug-ins that act on the model's files as it loads and unloads.",
        "response_cache": "Answer repeated requests from memory.",
        "model_metrics": "Settings for single metrics of this model.",
    },
    "ModelVersionPolicy": {
        "latest": "Serve the highest-numbered versions.",
        "all": "Serve every version. Write an empty object.",
        "specific": "Serve the listed versions.",
    },
    "ModelVersionPolicy.Latest": {"num_versions": "How many versions to serve; at least 1."},
    "ModelVersionPolicy.Specific": {"versions": "Numbers of the version folders to serve."},
    "ModelInput": _TENSOR
    | {
        "format": "Image layout, as a hint to clients. An image has three dims.",
        "allow_ragged_batch": "Batch requests even if this input's shape differs between them.",
        "optional": "A request may leave this input out.",
    },
    "ModelOutput": _TENSOR | {"label_filename": "File in the model's folder with one class name per line."},
    "ModelTensorReshape": {"shape": "Shape with as many elements as dims; empty for one scalar per item."},
    "BatchInput": {
        "kind": "What is computed from the source input.",
        "target_name": "Names under which the model receives the result.",
        "data_type": "Type of the result: TYPE_INT32 or TYPE_FP32.",
        "source_input": "The one input that the result is computed from.",
    },
    "BatchOutput": {
        "target_name": "Outputs to split.",
        "kind": "How they are split.",
        "source_input": "The one input whose shape gives each request's share.",
    },
    "ModelOptimizationPolicy": {
        "graph": "Graph optimisation by the framework.",
        "priority": "CUDA stream priority against other models. TensorRT only.",
        "cuda": "CUDA settings. TensorRT only.",
        "execution_accelerators": "Libraries that take over parts of the model, such as TensorRT.",
        "input_pinned_memory": "Copy inputs through page-locked memory. On by default.",
        "output_pinned_memory": "Copy outputs through page-locked memory. On by default.",
        "gather_kernel_buffer_threshold": "From this many buffers on, gather inputs on the GPU; 0 is never.",
        "eager_batching": "Start on the next batch before the instance is free.",
    },
    "ModelOptimizationPolicy.Graph": {
        "level": "Level; its meaning depends on the backend. 0 is the default."
    },
    "ModelOptimizationPolicy.Cuda": {
        "graphs": "Record the model's work as CUDA graphs and replay them.",
        "busy_wait_events": "Spin while waiting for the GPU: less latency, more CPU.",
        "graph_spec": "Shapes for which graphs are recorded.",
        "output_copy_stream": "Copy outputs on a CUDA stream of their own.",
    },
    "ModelOptimizationPolicy.Cuda.GraphSpec": {
        "batch_size": "Batch size of the graph; 0 if the model does not batch.",
        "input": "Shape of each input, by name.",
        "graph_lower_bound": "Smallest request that may also use this graph.",
    },
    "ModelOptimizationPolicy.Cuda.GraphSpec.Shape": {"dim": "Sizes, without the batch dimension."},
    "ModelOptimizationPolicy.Cuda.GraphSpec.LowerBound": {
        "batch_size": "Smallest batch size.",
        "input": "Smallest shape of each input, by name.",
    },
    "ModelOptimizationPolicy.ExecutionAccelerators": {
        "gpu_execution_accelerator": "Accelerators for instances on a GPU, the most preferred first.",
        "cpu_execution_accelerator": "Accelerators for instances on the CPU, the most preferred first.",
    },
    "ModelOptimizationPolicy.ExecutionAccelerators.Accelerator": {
        "name": "Name of the accelerator, such as tensorrt or openvino.",
        "parameters": "Its settings.",
    },
    "ModelOptimizationPolicy.PinnedMemoryBuffer": {"enable": "Whether page-locked memory is used."},
    "ModelDynamicBatching": {
        "preferred_batch_size": _PREFERRED,
        "max_queue_delay_microseconds": _DELAY,
        "preserve_ordering": _ORDERING,
        "priority_levels": "Number of priorities. Level 1 is served first.",
        "default_priority_level": "Level of a request that names none, from 1 to priority_levels.",
        "default_queue_policy": "Queue limits for levels that have none of their own.",
        "priority_queue_policy": "Queue limits for single levels, keyed by the level's number.",
    },
    "ModelQueuePolicy": {
        "timeout_action": "Whether a request that has waited too long fails, or moves to the back.",
        "default_timeout_microseconds": "How long a request may wait; 0 is for ever.",
        "allow_timeout_override": "Let a request ask for a shorter timeout.",
        "max_queue_size": "How many requests may wait before more are refused; 0 is no limit.",
    },
    "ModelSequenceBatching": {
        "direct": "Keep each sequence in one slot of the batch. The default.",
        "oldest": "Keep each sequence on one instance, and batch the oldest requests.",
        "max_sequence_idle_microseconds": "How long a silent sequence keeps its place. Default: one second.",
        "control_input": "Inputs through which Triton tells the model about the sequence.",
        "state": "Tensors that Triton carries from one request of a sequence to the next.",
        "iterative_sequence": "The model puts each request back in the queue until it is finished.",
    },
    "ModelSequenceBatching.StrategyDirect": {
        "max_queue_delay_microseconds": _DELAY,
        "minimum_slot_utilization": "Share of the slots, from 0 to 1, that must be filled to end the wait.",
    },
    "ModelSequenceBatching.StrategyOldest": {
        "max_candidate_sequences": "How many sequences one instance holds at a time.",
        "preferred_batch_size": _PREFERRED,
        "max_queue_delay_microseconds": _DELAY,
        "preserve_ordering": _ORDERING,
    },
    "ModelSequenceBatching.ControlInput": {
        "name": "Name of the model's input that receives the signal.",
        "control": "The signal that it carries.",
    },
    "ModelSequenceBatching.Control": {
        "kind": "Which signal: a sequence's start, its end, a filled slot, or the sequence's ID.",
        "int32_false_true": "The two integers that stand for false and true.",
        "fp32_false_true": "The two floats that stand for false and true.",
        "bool_false_true": "The two booleans that stand for false and true.",
        "data_type": "Type of the sequence ID. Only for CONTROL_SEQUENCE_CORRID.",
    },
    "ModelSequenceBatching.State": {
        "input_name": "Input through which the model receives the state.",
        "output_name": "Output from which the next state is taken.",
        "data_type": _TYPE,
        "dims": _DIMS,
        "initial_state": "The state at the start of a sequence. At most one entry.",
        "use_same_buffer_for_input_output": "Update the state in place.",
        "use_growable_memory": "Let the state grow in GPU memory without being copied.",
    },
    "ModelSequenceBatching.InitialState": {
        "data_type": "Type of the elements; the same as the state's.",
        "dims": "Shape that fits the state's, without -1.",
        "zero_data": "Start with zeros.",
        "data_file": "Start with the raw bytes of this file in the model's initial_state/ folder.",
        "name": "Name of this initial state.",
    },
    "ModelEnsembling": {
        "step": "The models of the pipeline. Each runs as soon as its inputs exist.",
        "max_inflight_requests": "How many requests may be under way at a step; 0 is no limit.",
    },
    "ModelEnsembling.Step": {
        "model_name": "The model to run.",
        "model_version": "Its version; -1 is the highest that is loaded.",
        "input_map": "For each input of the model, the ensemble tensor that feeds it.",
        "output_map": "For each output of the model, the ensemble tensor that it becomes.",
        "model_namespace": "Reserved: Triton fills it in.",
    },
    "ModelInstanceGroup": {
        "name": "Name of the group, for logs.",
        "kind": "Where instances run. KIND_AUTO takes GPUs if there are any; KIND_MODEL lets the model pick.",
        "count": "Number of instances; for KIND_GPU, on each GPU.",
        "rate_limiter": "What an instance must acquire before it runs.",
        "gpus": "GPUs to use, numbered from 0 inside the pod. Default: all of them.",
        "secondary_devices": "Further devices that the instances use.",
        "profile": "Numbers of the TensorRT optimisation profiles to use, as strings.",
        "passive": "Load the instances, but send them no requests.",
        "host_policy": "Name of a --host-policy that binds the instances to cores or a NUMA node.",
    },
    "ModelRateLimiter": {
        "resources": "Resources that an instance holds while it runs.",
        "priority": "Weight against other instances: 2 gets half the turns of 1.",
    },
    "ModelRateLimiter.Resource": {
        "name": "Name of the resource. Models that use the same name share it.",
        "global": "One pool for the server, not one for each device.",
        "count": "How many units an instance holds.",
    },
    "ModelInstanceGroup.SecondaryDevice": {"kind": "Kind of device.", "device_id": "Number of the device."},
    "ModelParameter": {"string_value": "The value, always as a string."},
    "ModelWarmup": {
        "name": "Name of the sample, for logs.",
        "batch_size": "Size of the batch, from 1 to max_batch_size. To repeat the sample, use count.",
        "inputs": "Data for each input, by name, control inputs included.",
        "count": "How many times the sample runs. Default: once.",
    },
    "ModelWarmup.Input": {
        "data_type": _TYPE,
        "dims": "Shape without the batch dimension, and without -1.",
        "zero_data": "Fill the input with zeros.",
        "random_data": "Fill the input with random bytes.",
        "input_data_file": "Fill it with the raw bytes of this file in the model's warmup/ folder.",
    },
    "ModelOperations": {"op_library_filename": "Paths of the libraries with the operations."},
    "ModelTransactionPolicy": {"decoupled": "A request may get any number of responses, over a gRPC stream."},
    "ModelRepositoryAgents": {"agents": "The plug-ins, in the order in which they run."},
    "ModelRepositoryAgents.Agent": {"name": "Name of the plug-in.", "parameters": "Its settings."},
    "ModelResponseCache": {"enable": "Whether this model's responses are cached."},
    "ModelMetrics": {"metric_control": "One entry for each metric that is changed."},
    "ModelMetrics.MetricControl": {
        "metric_identifier": "Which metric.",
        "histogram_options": "Its settings, if it is a histogram.",
    },
    "ModelMetrics.MetricControl.MetricIdentifier": {"family": "Name of the metric."},
    "ModelMetrics.MetricControl.HistogramOptions": {"buckets": "Upper bounds of the buckets, ascending."},
}
