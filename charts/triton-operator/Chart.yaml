apiVersion: v2
name: triton-operator
description: Serves models with NVIDIA Triton, and changes them inside the running pods
type: application
version: 0.1.0
appVersion: "0.1.0"
# Server pods use a native sidecar and a preStop sleep, both on by default from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [triton, inference, gpu, operator]
