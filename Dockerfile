ARG NATS_VERSION=2.15
ARG PYTHON_VERSION=3.13

# The official image runs as root. A new volume takes its owner from the folder that it covers, so that is made here.
FROM nats:${NATS_VERSION}-alpine AS nats
RUN mkdir /data && chown 10001:10001 /data
COPY --chmod=644 deploy/nats.conf /etc/nats/callboard.conf
USER 10001:10001
CMD ["nats-server", "--config", "/etc/nats/callboard.conf"]

FROM python:${PYTHON_VERSION}-slim AS build
ARG EXTRAS=email,mcp,openai,otel,sql
COPY . /source
RUN python -m venv /opt/callboard && /opt/callboard/bin/pip install --no-cache-dir "/source[${EXTRAS}]"

FROM python:${PYTHON_VERSION}-slim AS node
RUN useradd --uid 10001 --user-group --create-home callboard
COPY --from=build /opt/callboard /opt/callboard
ENV PATH=/opt/callboard/bin:$PATH PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /home/callboard
EXPOSE 8470
ENTRYPOINT ["callboard"]
CMD ["--help"]
