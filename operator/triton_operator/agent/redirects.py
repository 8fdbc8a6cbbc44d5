"""The script from which a hidden Python model starts, so that its BLS calls reach the hidden models beside it.

Triton finds a callee by its name alone, and has no setting that maps one name to another.
"""

from string import Template

_SCRIPT = Template('''\
"""Written by triton-operator. It runs the model's own script, with calls to a hidden model where there is one."""

import importlib
import os

import triton_python_backend_utils as pb_utils

_REPOSITORY = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


def _redirected(function, position):
    def hidden(name):
        return $prefix + name if os.path.isdir(os.path.join(_REPOSITORY, $prefix + name)) else name

    def call(*args, **kwargs):
        if "model_name" in kwargs:
            kwargs["model_name"] = hidden(kwargs["model_name"])
        elif len(args) > position:
            args = (*args[:position], hidden(args[position]), *args[position + 1 :])
        return function(*args, **kwargs)

    return call


class TritonPythonModel(importlib.import_module($module, __package__).TritonPythonModel):
    def __init__(self):
        # Triton adds these names to pb_utils only after it has imported the script.
        real = pb_utils.InferenceRequest

        class RequestType(type):
            __call__ = staticmethod(_redirected(real, 4))

            def __instancecheck__(cls, instance):
                return isinstance(instance, real)

        pb_utils.InferenceRequest = RequestType("InferenceRequest", (), {})
        pb_utils.is_model_ready = _redirected(pb_utils.is_model_ready, 0)
        pb_utils.load_model = _redirected(pb_utils.load_model, 0)
        super().__init__()
''')


def script_for(hidden_name: str, real_name: str, own_script: str) -> str:
    module = "." + own_script.removesuffix(".py")
    return _SCRIPT.substitute(prefix=repr(hidden_name.removesuffix(real_name)), module=repr(module))
