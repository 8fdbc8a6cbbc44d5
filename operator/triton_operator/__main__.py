"""`triton-operator` is the controller, `agent` the sidecar in each server pod, `activator` the proxy for sleeping
resources, `shadow` the proxy of a shadow trial, and `profile` a profile's Job.

This uses argparse and imports late, because every server pod's start waits for it.
"""

import argparse
import json
import os

from triton_operator import logs


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("triton-operator", description="Serve InferenceModels on Triton.")
    option = parser.add_argument
    option("--agent-image", help="the image of the sidecar in new pods: the operator's own (required)")
    option("--agent-pull-policy", default="IfNotPresent", choices=["Always", "IfNotPresent", "Never"])
    for container in ("agent", "profiler", "shadow"):
        about = f"requests and limits of the {container}'s container in new pods, over its defaults"
        option(f"--{container}-resources", type=json.loads, default={}, metavar="JSON", help=about)
    option("--openshift", default="auto", choices=["auto", "true", "false"], help="if so, new pods ask for no uid")
    option("--watch-namespace", action="append", default=[], help="repeatable; the default is all namespaces")
    option("--lease-namespace", default="default", help="where the Lease for leader election is")
    option("--lease-name", default="triton-operator")
    option("--lease-seconds", type=int, default=15, help="how long a silent leader is waited for")
    option("--activator", help="the activator's Deployment, in the Lease's namespace; without one, nothing sleeps")
    option("--activator-replicas", type=int, default=2, help="while any resource has scaleToZero; otherwise 0")
    option("--resync-seconds", type=int, default=60, help="how often the watches are checked against a list")
    option("--port", type=int, default=8080, help="for /healthz, /readyz and /metrics")
    option("--log-level", default="info", choices=["debug", "info", "warning", "error"])
    option("--log-format", default="json", choices=["json", "text"])

    commands = parser.add_subparsers(dest="command")
    commands.add_parser("profile", help="run as an InferenceProfile's Job")
    activator = commands.add_parser("activator", help="run as the proxy that holds requests for sleeping resources")
    activator.add_argument("--max-held-requests", type=int, default=1000, help="for each resource")
    activator.add_argument("--max-held-size", default="256Mi", help="of those requests together")
    activator.add_argument("--drain", type=float, default=15, help="seconds for which it goes on after SIGTERM")
    shadow = commands.add_parser("shadow", help="run as the proxy that copies requests to a candidate")
    shadow.add_argument("--token-digest", required=True, help="the SHA-256 of the token that the controller sends")
    shadow.add_argument("--linger", type=float, default=12, help="seconds for clients to leave before it ends")
    shadow.add_argument("--no-http", action="store_true", help="the servers take only gRPC")
    shadow.add_argument("--connection-age-ms", type=int, default=3000, help="of gRPC connections; 0 retires none")
    agent = commands.add_parser("agent", help="run as a server pod's sidecar")
    agent.add_argument("--template", required=True, help="the pod template that this pod was made from")
    agent.add_argument("--drain", type=float, default=0, help="seconds for clients to leave before Triton is ended")
    agent.add_argument("--storage-bytes", type=int, help="the most that model files may take")
    agent.add_argument("--cache", action="store_true", help="keep fetched files on the PVC of server.cacheClaim")
    agent.add_argument("--cache-bytes", type=int, help="the most that they may take there")
    agent.add_argument(
        "--keep-free-percent",
        type=float,
        default=os.environ.get("KEEP_FREE_PERCENT", "15"),
        help="of the node's disk; the default is KEEP_FREE_PERCENT, or the kubelet's usual eviction threshold",
    )
    return parser


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    logs.configure(options.log_level, options.log_format)
    if options.command == "agent":
        from triton_operator.agent.main import supervise, work

        disk, cache = (options.storage_bytes, options.keep_free_percent / 100), (options.cache, options.cache_bytes)
        supervise(lambda: work(options.template, options.drain, *disk, *cache))
    if options.command == "profile":
        from triton_operator.profiler import job

        job.main()
        return
    if options.command == "activator":
        from triton_operator.activator import main as activator

        activator.run(options)
        return
    if options.command == "shadow":
        from triton_operator.shadow import main as shadow

        shadow.run(options)
        return
    if not options.agent_image:
        parser.error("--agent-image is required: give the operator's own image")
    if min(options.lease_seconds, options.resync_seconds) < 2:
        parser.error("--lease-seconds and --resync-seconds must be at least 2")

    from triton_operator.controller.main import run

    run(options)


if __name__ == "__main__":
    main()
