"""Errors that a user can act on. The command line prints them with no traceback."""


class SandboxError(Exception):
    """The sandbox could not do what was asked; the message says why."""


class PrerequisiteError(SandboxError):
    """This machine cannot run the sandbox as it is; the message names the fix."""
