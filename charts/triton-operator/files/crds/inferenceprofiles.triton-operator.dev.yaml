# Generated from the types by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: inferenceprofiles.triton-operator.dev
spec:
  group: triton-operator.dev
  scope: Namespaced
  names:
    kind: InferenceProfile
    listKind: InferenceProfileList
    singular: inferenceprofile
    plural: inferenceprofiles
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Model
      type: string
      jsonPath: .spec.modelRef.name
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    schema:
      openAPIV3Schema:
        description: One search for the best config of an InferenceModel's models, on a server of its own.
        type: object
        required:
        - spec
        x-kubernetes-validations:
        - rule: self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,53}[a-z0-9])?$')
          message: 'the name also names a Job: use at most 55 lower-case letters, digits and ''-'''
        properties:
          apiVersion:
            type: string
            description: Always triton-operator.dev/v1alpha1.
          kind:
            type: string
            description: Always InferenceProfile.
          metadata:
            type: object
          spec:
            description: What to measure. It cannot be changed.
            properties:
              modelRef:
                properties:
                  name:
                    description: Its name.
                    maxLength: 63
                    pattern: ^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
                description: An InferenceModel in this namespace. Its last good revision is measured, in a pod like
                  its own.
              analyzerConfig:
                description: 'A Triton Model Analyzer config, as it is. Without one, each model is tuned for throughput.
                  Default: "".'
                maxLength: 65536
                type: string
              inputData:
                description: The text of the JSON files that `input-data` names, by those names. At most 512 KiB
                  in all.
                maxProperties: 64
                type: object
                additionalProperties:
                  type: string
              cpu:
                description: 'Treat KIND_GPU as KIND_CPU. This happens anyway if the InferenceModel asks for no
                  GPU. Default: false.'
                type: boolean
              resources:
                description: Resources of the profiler's container, in place of the chart's `profiler.resources`.
                properties:
                  limits:
                    description: The most that it may use.
                    type: object
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                  requests:
                    description: What is reserved for it.
                    type: object
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                type: object
              timeout:
                description: 'How long the Job may take, waiting for a node included. Default: "6h".'
                maxLength: 32
                pattern: ^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$
                type: string
            required:
            - modelRef
            type: object
            x-kubernetes-validations:
            - message: a profile runs once; to run another, create another
              rule: self == oldSelf
          status:
            description: What was found.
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
              revision:
                type: string
                description: The revision of the InferenceModel that is measured.
              job:
                type: string
                description: The Job, once it has been made.
              models:
                description: The best config for each model.
                type: object
                additionalProperties:
                  description: The best config that was found for one model, and its measurement.
                  properties:
                    config:
                      description: An overlay for `spec.models.NAME.config` of the InferenceModel. It leaves out
                        the version.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    variant:
                      description: The name of the best variant. An ensemble's member has that of its ensemble.
                      type: string
                    concurrency:
                      type: integer
                      description: Requests in flight, when it was measured.
                    requestRate:
                      type: number
                      description: Requests a second, if it was measured at a rate and not at a concurrency.
                    throughput:
                      description: Inferences a second, on one pod.
                      type: number
                    latencyP99Ms:
                      description: The latency within which 99% of the requests were answered.
                      type: number
                  required:
                  - config
                  - variant
                  - throughput
                  - latencyP99Ms
                  type: object
              results:
                type: string
                description: The ConfigMap with every measurement, which `tritonctl profile --from` reads.
            type: object
            default:
              observedGeneration: -1
