"""The script that starts Triton, in place of its image's entrypoint. `agent/start_script.py` is its other side."""

from triton_operator.api import names

POD_IP_VARIABLE = "TRITON_OPERATOR_POD_IP"
STALE_SHM = "/dev/shm/triton_python_backend_shm_region_*"
UNKNOWN_FLAGS = "This Triton does not know the operator's flags."

# Every start of Triton waits for the agent to lay out the last good revision and name its models, so a
# candidate that crashes Triton cannot make it crash again.
AWAIT_MODELS = f"""\
read -r boot </proc/sys/kernel/random/uuid
echo "$boot" >{names.START}/request
until [ -e "{names.START}/$boot" ]; do sleep 0.05; done
"""

# NVIDIA's image has a CUDA driver of its own, for nodes whose driver is too old for its CUDA. Its entrypoint uses that
# only if it is the newer one and cudaCheck passes with it, since it does not work on every GPU.
CUDA_COMPATIBILITY = """\
compat=/usr/local/cuda/compat/lib.real
if [ -e /dev/nvidiactl ] && [ -r /proc/driver/nvidia/version ] && [ -d $compat ]; then
  on_node=$(grep -Eom1 ' [0-9]+(\\.[0-9]+)+ ' /proc/driver/nvidia/version | head -n1 | tr -d ' ')
  newest=$( (echo "$on_node"; ls $compat | sed -n 's/^libcuda\\.so\\.//p') | sort -V | tail -n1)
  if [ -n "$on_node" ] && [ "$newest" != "$on_node" ]; then
    verdict=$(LD_LIBRARY_PATH=$compat timeout -s KILL 35 /usr/local/bin/cudaCheck 2>/dev/null)
    echo "CUDA forward compatibility, for driver $newest on a node with $on_node: ${verdict:-no answer}"
    [ "$verdict" != "CUDA Driver OK" ] || export LD_LIBRARY_PATH="$compat${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
  fi
fi
"""

# By default HTTP and metrics listen only on IPv4. These flags fail on a pod that has no IPv6.
_LISTEN_ON_IPV6 = f"""\
case ${POD_IP_VARIABLE} in *:*) set -- --http-address=ipv6::: --metrics-address=ipv6::: "$@" ;; esac
"""

# Triton prints its whole usage after a flag that it does not know, which leaves no cause in the termination message.
_EXPLAIN_UNKNOWN_FLAGS = f"""\
[ "$status" != 1 ] || case $(tritonserver --help 2>&1) in
  *--grpc-max-connection-age*) ;;
  *--model-repository*) echo "{UNKNOWN_FLAGS}" >&2 ;;
esac
"""

# The script stays, as process 1 cannot be killed from inside. Once the pod is stopping, the watchdog no longer
# applies, because Triton then stops answering while it finishes its requests.
START_SCRIPT = f"""\
{CUDA_COMPATIBILITY}{_LISTEN_ON_IPV6}{AWAIT_MODELS}\
while read -r model; do set -- "$@" "--load-model=$model"; done <"{names.START}/$boot"
rm -f {STALE_SHM}
tritonserver "$@" &
server=$! monitor= processes= end="{names.START}/$boot{names.END}"
trap 'kill $server $monitor 2>/dev/null' TERM INT
while sleep 1 && kill -0 "$server"; do
  [ ! -e "$end" ] || {{ echo >"{names.START}/$boot{names.KILLED}"; kill -9 "$server"; }}
  known=$processes processes=
  for stat in /proc/[0-9]*/stat; do
    read -r pid name state parent _ <"$stat" &&
      [ "$name $parent" = "(triton_python_b) $server" ] && processes="$processes $pid${{state#[!Z]}}"
  done
  [ "$processes" = "$known" ] || echo "$processes" >"{names.START}/$boot{names.PROCESSES}"
done >/dev/null 2>&1 &
monitor=$!
until wait "$server"; status=$?; ! kill -0 "$server" 2>/dev/null; do :; done
{_EXPLAIN_UNKNOWN_FLAGS}\
[ ! -e "$end" ] || {{ read -r why <"$end"; printf '%s\\n' "$why" >&2; }}
exit "$status"
"""
