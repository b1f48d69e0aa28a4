# A Retinue host. From the repository's root:
#   docker build --file deploy/Dockerfile --tag retinue .
FROM python:3.13-slim-trixie

# `local` sandboxes see this image's /usr, so what agents need is installed here too.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        bubblewrap ca-certificates curl git nodejs npm openssh-client patch procps ripgrep tini \
    && rm -rf /var/lib/apt/lists/*

RUN --mount=type=bind,target=/source \
    python -m venv /opt/retinue \
    && /opt/retinue/bin/pip install --no-cache-dir --constraint /source/constraints.txt \
        '/source[daytona,ngrok,otel,s3,sprites,vercel]'

RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/retinue retinue
WORKDIR /app
COPY worker.py ./

ENV PATH=/opt/retinue/bin:$PATH \
    RETINUE_HOME=/var/lib/retinue/home \
    RETINUE_CACHE=/var/lib/retinue/cache \
    RETINUE_MONITOR_LISTEN=0.0.0.0:9464
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
VOLUME /var/lib/retinue
EXPOSE 8770 9464
HEALTHCHECK --start-period=60s \
    CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://127.0.0.1:9464/healthz"]

# Sandboxes are detached from the host, so their ends must be reaped by process 1.
ENTRYPOINT ["tini", "--"]
CMD ["python", "worker.py"]
