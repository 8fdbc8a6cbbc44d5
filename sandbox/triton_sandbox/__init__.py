"""A real Kubernetes cluster and a real Triton, with no Docker."""

from triton_sandbox.commands import Command
from triton_sandbox.errors import PrerequisiteError, SandboxError
from triton_sandbox.fetch.environments import clients, programs
from triton_sandbox.images.catalog import NEXT_TRITON_IMAGE, TRITON_IMAGE
from triton_sandbox.lifecycle import add_old_triton, current, down, is_up, up
from triton_sandbox.node.launch import GPUS
from triton_sandbox.prerequisites import check_prerequisites
from triton_sandbox.release import OPERATOR_NAMESPACE, OPERATOR_RELEASE
from triton_sandbox.sandbox import Sandbox
from triton_sandbox.shape import Shape
from triton_sandbox.triton import tritonserver_command

__all__ = [
    "GPUS",
    "NEXT_TRITON_IMAGE",
    "OPERATOR_NAMESPACE",
    "OPERATOR_RELEASE",
    "TRITON_IMAGE",
    "Command",
    "PrerequisiteError",
    "Sandbox",
    "SandboxError",
    "Shape",
    "add_old_triton",
    "check_prerequisites",
    "clients",
    "current",
    "down",
    "is_up",
    "programs",
    "tritonserver_command",
    "up",
]
