"""The keys of Model Analyzer and Perf Analyzer that are accepted but have no effect here, each with the reason."""


def _by_key(reasons: dict[str, str]) -> dict[str, str]:
    return {key: reason for reason, keys in reasons.items() for key in keys.split()}


_NO_DOCKER = "no Docker is used"
_NO_TOKENS = "tokens are not counted: a model is measured by its whole requests"
_ONE_AT_A_TIME = "models are profiled one at a time"

TOP = _by_key(
    {
        _NO_DOCKER: "triton_docker_image triton_docker_mounts triton_docker_labels triton_docker_args"
        " triton_docker_shm_size triton_install_path",
        _NO_TOKENS: "model_type genai_perf_flags",
        _ONE_AT_A_TIME: "run_config_profile_models_concurrently_enable weighting num_top_model_configs",
        "variants are loaded from memory, so no repository is written": "output_model_repository_path"
        " override_output_model_repository reload_model_disable",
        "the load generator is built in, and speaks gRPC": "client_protocol client_max_retries triton_http_endpoint"
        " perf_analyzer_path perf_analyzer_cpu_util perf_analyzer_max_auto_adjusts perf_output perf_output_path",
        "the search ends when it predicts no further gain": "min_percentage_of_search_space"
        " max_percentage_of_search_space optuna_min_trials optuna_max_trials optuna_early_exit_threshold"
        " use_concurrency_formula",
        "memory and GPU use are always read from the server's metrics": "monitoring_interval collect_cpu_metrics"
        " always_report_gpu_metrics dcgm_disable",
        "an idle server is not measured": "duration_seconds filename_server_only server_output_fields",
        "the report is one HTML file": "plots output_formats summarize",
        "one command profiles and reports": "config_file analysis_models",
        "it has an effect only under a model's model_config_parameters": "instance_group max_batch_size"
        " dynamic_batching",
    }
)

MODEL = _by_key({_NO_DOCKER: "triton_docker_args", _NO_TOKENS: "genai_perf_flags", _ONE_AT_A_TIME: "weighting"})

FLAGS = _by_key(
    {
        "requests go to Triton over gRPC, without TLS or compression": "service-kind model-signature-name protocol"
        " http-header grpc-compression-algorithm triton-server-directory ssl-grpc-use-ssl"
        " ssl-grpc-root-certifications-file ssl-grpc-private-key-file ssl-grpc-certificate-chain-file"
        " ssl-https-verify-peer ssl-https-verify-host ssl-https-ca-certificates-file"
        " ssl-https-client-certificate-type ssl-https-client-certificate-file ssl-https-private-key-type"
        " ssl-https-private-key-file",
        "requests are always sent asynchronously": "async sync",
        "this is set by keys outside perf_analyzer_flags": "model-name model-repository url metrics-url"
        " collect-metrics metrics-interval bls-composing-models binary-search latency-threshold",
        "use request_rate, with request-distribution": "request-intervals",
        "results go to export_path": "latency-report-file verbose extra-verbose verbose-csv",
    }
)
