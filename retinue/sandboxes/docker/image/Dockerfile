# The default image of the `docker` backend. Retinue builds it on first use, and again when this
# file changes. It needs no USER or ENTRYPOINT: Retinue sets both.
FROM debian:bookworm-slim

RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        build-essential ca-certificates curl git jq less nodejs npm patch procps \
        python-is-python3 python3-dev python3-pip python3-venv ripgrep unzip xz-utils \
    && rm -rf /var/lib/apt/lists/*

# A sandbox is thrown away, so `pip install` may write to its home without a virtual environment.
ENV LANG=C.UTF-8 PIP_BREAK_SYSTEM_PACKAGES=1
