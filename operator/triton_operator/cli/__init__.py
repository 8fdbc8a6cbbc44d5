"""tritonctl, with one module or package for each command.

A package's `command.py` declares the flags, and imports the rest only when it runs, so that `tritonctl lint`
and shell completion do not load Kubernetes or gRPC. The commands share `options`, `connection`, `pods`,
`files` and `output`.
"""
