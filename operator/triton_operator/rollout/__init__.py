"""The controller's decision, as a pure function: `decide(ObservedState) -> Plan`. Start reading at `decide`.

`phases` advances the rollout, `steps` says when a canary step has passed, `desired` says what each pod should serve,
`actions` says what to do to a pod that does not, `replacement` says which pods are beyond that, and `status`
builds the conditions.
"""
