apiVersion: v2
name: doubler
description: One InferenceModel. With --wait, Helm 4 passes when it serves and fails as soon as it stalls.
version: 0.1.0
