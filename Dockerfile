# One image for the controller and for the agent in server pods.
ARG BASE=python:3.12-slim

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# Bytecode that is checked by hash stays valid when a layer's timestamps change. A pod with a
# read-only root cannot write any, so without it every start would compile kopf and kubernetes.
ENV SOURCE_DATE_EPOCH=315532800
WORKDIR /src
RUN python3 -m venv --without-pip /opt/venv

# The dependencies come first, so that a change of code does not fetch them again.
COPY requirements/runtime.txt requirements/
RUN python3 -m pip --python /opt/venv/bin/python install --no-deps --requirement requirements/runtime.txt

COPY . .
RUN python3 -m pip --python /opt/venv/bin/python install --no-deps . \
    && python3 -m pip --python /opt/venv/bin/python check

FROM ${BASE}
# Python's own images ship the standard library without bytecode.
RUN python3 -c "import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path('stdlib'), quiet=2)"
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["triton-operator"]
