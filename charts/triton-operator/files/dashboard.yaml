# A Grafana dashboard. The chart turns it into JSON.
uid: triton-operator
title: Triton
schemaVersion: 39
refresh: 30s
time: {from: now-1h, to: now}
templating:
  list:
    - {name: datasource, type: datasource, query: prometheus}
    - &choice
      name: namespace
      type: query
      datasource: &source {type: prometheus, uid: "${datasource}"}
      query: label_values(triton_operator_resource_ready_pods, resource_namespace)
      refresh: 2
      multi: true
      includeAll: true
      allValue: .+
    - <<: *choice
      name: resource
      query: label_values(triton_operator_resource_ready_pods{resource_namespace=~"$namespace"}, resource)
panels:
  - {type: row, title: Servers, gridPos: {x: 0, "y": 0, w: 24, h: 1}}
  - title: Requests
    type: timeseries
    datasource: *source
    gridPos: {x: 0, "y": 1, w: 8, h: 8}
    fieldConfig: {defaults: {unit: reqps, min: 0}}
    targets:
      - refId: A
        legendFormat: "{{resource}}/{{model}}"
        expr: >-
          sum by (resource, model) (rate(nv_inference_request_success{resource_namespace=~"$namespace", resource=~"$resource"}[$__rate_interval]))
  - title: Queue time
    type: timeseries
    datasource: *source
    gridPos: {x: 8, "y": 1, w: 8, h: 8}
    fieldConfig: {defaults: {unit: µs, min: 0}}
    targets:
      - refId: A
        legendFormat: "{{resource}}/{{model}}"
        expr: >-
          sum by (resource, model) (rate(nv_inference_queue_duration_us{resource_namespace=~"$namespace", resource=~"$resource"}[$__rate_interval]))
          / sum by (resource, model) (rate(nv_inference_request_success{resource_namespace=~"$namespace", resource=~"$resource"}[$__rate_interval]))
  - title: Compute time
    type: timeseries
    datasource: *source
    gridPos: {x: 16, "y": 1, w: 8, h: 8}
    fieldConfig: {defaults: {unit: µs, min: 0}}
    targets:
      - refId: A
        legendFormat: "{{resource}}/{{model}}"
        expr: >-
          sum by (resource, model) (rate(nv_inference_compute_infer_duration_us{resource_namespace=~"$namespace", resource=~"$resource"}[$__rate_interval]))
          / sum by (resource, model) (rate(nv_inference_request_success{resource_namespace=~"$namespace", resource=~"$resource"}[$__rate_interval]))
  - title: Queued requests
    type: timeseries
    datasource: *source
    gridPos: {x: 0, "y": 9, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short, min: 0}}
    targets:
      - refId: A
        legendFormat: "{{resource}}/{{model}}"
        expr: >-
          sum by (resource, model) (nv_inference_pending_request_count{resource_namespace=~"$namespace", resource=~"$resource"})
  - title: Batch size
    type: timeseries
    datasource: *source
    gridPos: {x: 8, "y": 9, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short, min: 0}}
    targets:
      - refId: A
        legendFormat: "{{resource}}/{{model}}"
        expr: >-
          sum by (resource, model) (rate(nv_inference_count{resource_namespace=~"$namespace", resource=~"$resource"}[$__rate_interval]))
          / sum by (resource, model) (rate(nv_inference_exec_count{resource_namespace=~"$namespace", resource=~"$resource"}[$__rate_interval]))
  - title: Failed requests, as counted by Triton
    type: timeseries
    datasource: *source
    gridPos: {x: 16, "y": 9, w: 8, h: 8}
    fieldConfig: {defaults: {unit: reqps, min: 0}}
    targets:
      - refId: A
        legendFormat: "{{resource}}/{{model}}"
        expr: >-
          sum by (resource, model) (rate(nv_inference_request_failure{resource_namespace=~"$namespace", resource=~"$resource"}[$__rate_interval]))
  - {type: row, title: Revisions, gridPos: {x: 0, "y": 17, w: 24, h: 1}}
  - title: Pods by revision
    type: timeseries
    datasource: *source
    gridPos: {x: 0, "y": 18, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short, min: 0}}
    targets:
      - refId: A
        legendFormat: "{{resource}} {{revision}}, canary: {{canary}}"
        expr: >-
          sum by (resource, revision, canary) (triton_operator_resource_pod_revision{resource_namespace=~"$namespace", resource=~"$resource"})
  - title: Requests by revision
    type: timeseries
    datasource: *source
    gridPos: {x: 8, "y": 18, w: 8, h: 8}
    fieldConfig: {defaults: {unit: reqps, min: 0}}
    targets:
      - refId: A
        legendFormat: "{{resource}} {{revision}}"
        expr: >-
          sum by (resource, revision) (rate(nv_inference_request_success{resource_namespace=~"$namespace", resource=~"$resource", model!~"trial-[0-9a-f]{10}-.*"}[$__rate_interval]))
  - title: Latency by revision
    type: timeseries
    datasource: *source
    gridPos: {x: 16, "y": 18, w: 8, h: 8}
    fieldConfig: {defaults: {unit: µs, min: 0}}
    targets:
      - refId: A
        legendFormat: "{{resource}} {{revision}}"
        expr: >-
          sum by (resource, revision) (rate(nv_inference_request_duration_us{resource_namespace=~"$namespace", resource=~"$resource", model!~"trial-[0-9a-f]{10}-.*"}[$__rate_interval]))
          / sum by (resource, revision) (rate(nv_inference_request_success{resource_namespace=~"$namespace", resource=~"$resource", model!~"trial-[0-9a-f]{10}-.*"}[$__rate_interval]))
  - {type: row, title: Resources, gridPos: {x: 0, "y": 26, w: 24, h: 1}}
  - title: Ready pods
    type: timeseries
    datasource: *source
    gridPos: {x: 0, "y": 27, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short, min: 0}}
    targets:
      - refId: A
        legendFormat: "{{resource}}"
        expr: >-
          max by (resource) (triton_operator_resource_ready_pods{resource_namespace=~"$namespace", resource=~"$resource"})
  - title: Instances on each pod
    type: timeseries
    datasource: *source
    gridPos: {x: 8, "y": 27, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short, min: 0}}
    targets:
      - refId: A
        legendFormat: "{{resource}}/{{model}}"
        expr: >-
          max by (resource, model) (triton_operator_resource_instances{resource_namespace=~"$namespace", resource=~"$resource"})
  - title: Resources by condition
    type: timeseries
    datasource: *source
    gridPos: {x: 16, "y": 27, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short, min: 0}}
    targets:
      - refId: A
        legendFormat: "{{condition}}"
        expr: >-
          sum by (condition) (triton_operator_resource_condition{resource_namespace=~"$namespace", resource=~"$resource"})
  - {type: row, title: Operator, gridPos: {x: 0, "y": 35, w: 24, h: 1}}
  - title: Rollouts in the last hour
    type: timeseries
    datasource: *source
    gridPos: {x: 0, "y": 36, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short, min: 0}}
    targets:
      - refId: A
        legendFormat: "{{outcome}}"
        expr: >-
          sum by (outcome) (increase(triton_operator_rollout_seconds_count[1h]))
  - title: Rollout and load duration, p90 over an hour
    type: timeseries
    datasource: *source
    gridPos: {x: 8, "y": 36, w: 8, h: 8}
    fieldConfig: {defaults: {unit: s, min: 0}}
    targets:
      - refId: A
        legendFormat: "rollout"
        expr: >-
          histogram_quantile(0.9, sum by (le) (rate(triton_operator_rollout_seconds_bucket[1h])))
      - refId: B
        legendFormat: "load"
        expr: >-
          histogram_quantile(0.9, sum by (le) (rate(triton_operator_load_seconds_bucket[1h])))
  - title: Scaling decisions in the last hour
    type: timeseries
    datasource: *source
    gridPos: {x: 16, "y": 36, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short, min: 0}}
    targets:
      - refId: A
        legendFormat: "{{reason}}"
        expr: >-
          sum by (reason) (increase(triton_operator_scalings_total[1h]))
  - title: Reconciles
    type: timeseries
    datasource: *source
    gridPos: {x: 0, "y": 44, w: 8, h: 8}
    fieldConfig: {defaults: {unit: ops, min: 0}}
    targets:
      - refId: A
        legendFormat: "all"
        expr: >-
          sum(rate(triton_operator_reconcile_seconds_count[$__rate_interval]))
      - refId: B
        legendFormat: "failed"
        expr: >-
          sum(rate(triton_operator_reconcile_errors_total[$__rate_interval]))
  - title: Reconcile duration, p95
    type: timeseries
    datasource: *source
    gridPos: {x: 8, "y": 44, w: 8, h: 8}
    fieldConfig: {defaults: {unit: s, min: 0}}
    targets:
      - refId: A
        legendFormat: "p95"
        expr: >-
          histogram_quantile(0.95, sum by (le) (rate(triton_operator_reconcile_seconds_bucket[$__rate_interval])))
  - title: Work queue depth
    type: timeseries
    datasource: *source
    gridPos: {x: 16, "y": 44, w: 8, h: 8}
    fieldConfig: {defaults: {unit: short, min: 0}}
    targets:
      - refId: A
        legendFormat: "waiting"
        expr: >-
          sum(triton_operator_queue_length)
  - {type: row, title: Scale to zero, gridPos: {x: 0, "y": 52, w: 24, h: 1}}
  - title: Asleep
    type: timeseries
    datasource: *source
    gridPos: {x: 0, "y": 53, w: 6, h: 8}
    fieldConfig: {defaults: {unit: short, min: 0}}
    targets:
      - refId: A
        legendFormat: "{{resource}}"
        expr: >-
          max by (resource) (triton_operator_resource_asleep{resource_namespace=~"$namespace", resource=~"$resource"})
  - title: Wakes in the last hour
    type: timeseries
    datasource: *source
    gridPos: {x: 6, "y": 53, w: 6, h: 8}
    fieldConfig: {defaults: {unit: short, min: 0}}
    targets:
      - refId: A
        legendFormat: "{{resource}}"
        expr: >-
          sum by (resource) (increase(triton_operator_resource_wakes_total{resource_namespace=~"$namespace", resource=~"$resource"}[1h]))
  - title: Time to wake, p90 over an hour
    type: timeseries
    datasource: *source
    gridPos: {x: 12, "y": 53, w: 6, h: 8}
    fieldConfig: {defaults: {unit: s, min: 0}}
    targets:
      - refId: A
        legendFormat: "p90"
        expr: >-
          histogram_quantile(0.9, sum by (le) (rate(triton_operator_wake_seconds_bucket[1h])))
  - title: GPU-hours saved
    type: timeseries
    datasource: *source
    gridPos: {x: 18, "y": 53, w: 6, h: 8}
    fieldConfig: {defaults: {unit: short, min: 0}}
    targets:
      - refId: A
        legendFormat: "{{resource}}"
        expr: >-
          max by (resource) (triton_operator_resource_saved_gpu_seconds_total{resource_namespace=~"$namespace", resource=~"$resource"}) / 3600
