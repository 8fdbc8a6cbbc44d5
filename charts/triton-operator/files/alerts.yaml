groups:
  - name: triton-operator
    rules:
      - alert: TritonOperatorHasNoLeader
        expr: absent(triton_operator_leader == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No operator pod is the leader. Models are still served, but nothing is rolled out or scaled.
          description: See `kubectl get pods -A -l app.kubernetes.io/name=triton-operator`, and read their logs.
      - alert: TritonOperatorPassesFail
        expr: sum(increase(triton_operator_reconcile_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Reconciles of at least one resource have been failing for 15 minutes.
          description: See `kubectl get events -A --field-selector reason=ReconcileFailed`.
  - name: triton-inferencemodels
    rules:
      - alert: InferenceModelServerRestarted
        expr: sum by (reason) (increase(triton_operator_server_restarts_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A pod's watchdog has restarted its Triton, with the reason {{ $labels.reason }}.
          description: See `kubectl get events -A --field-selector reason=ServerRestarted`.
      - alert: InferenceModelUnavailable
        expr: |
          triton_operator_resource_condition{condition="Available"} == 0
            unless on (resource_namespace, resource) triton_operator_resource_condition{condition="Ready"} == 1
            unless on (resource_namespace, resource) triton_operator_resource_asleep == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: InferenceModel {{ $labels.resource }} has no ready pod, so its requests fail.
          description: See `tritonctl status {{ $labels.resource }} -n {{ $labels.resource_namespace }}`.
      - alert: InferenceModelStalled
        expr: triton_operator_resource_condition{condition="Stalled"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: InferenceModel {{ $labels.resource }} is stalled. Its spec cannot be applied, or its rollout failed.
          description: See `tritonctl status {{ $labels.resource }} -n {{ $labels.resource_namespace }}`.
      - alert: InferenceModelCannotScale
        expr: avg_over_time(triton_operator_resource_scaling_limited[10m]) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Requests for {{ $labels.resource }} queue for too long, and the autoscaler cannot add instances or pods.
          description: See `tritonctl status {{ $labels.resource }} -n {{ $labels.resource_namespace }}`.
      - alert: InferenceModelQueueStuck
        expr: |
          sum by (resource_namespace, resource, pod, model) (nv_inference_pending_request_count{resource!=""}) > 0
            and sum by (resource_namespace, resource, pod, model) (increase(nv_inference_exec_count[5m])) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Model {{ $labels.model }} on pod {{ $labels.pod }} has queued requests, and has finished none for 10 minutes.
          description: >-
            See `kubectl logs {{ $labels.pod }} -c triton -n {{ $labels.resource_namespace }}`, and delete the pod if
            the model hangs. With server.watchdog.stuckAfter, the pod repairs that by itself.
      - alert: InferenceModelRequestsFail
        expr: |
          sum by (resource_namespace, resource, model) (rate(nv_inference_request_failure{resource!=""}[5m]))
            > 0.05 * sum by (resource_namespace, resource, model) (rate(nv_inference_request_success[5m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the requests for {{ $labels.model }} of {{ $labels.resource }} fail.
          description: >-
            Triton counts only some kinds of failure, so there may be more. See
            `tritonctl logs {{ $labels.resource }} -c triton -n {{ $labels.resource_namespace }}`.
