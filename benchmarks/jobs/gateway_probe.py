"""Times streamed model calls, and prints one line of JSON. It needs only Python itself.

With no URL it runs as a worker's shell command, and calls the model just as its OpenCode does.
"""

import json
import os
import sys
import time
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from urllib.parse import urlsplit

CALLS = 40


def main(url: str = "", token: str = "none") -> None:
    if not url:
        config = json.loads(Path(os.environ["OPENCODE_CONFIG"]).read_text())
        options = config["provider"]["retinue"]["options"]
        url, token = options["baseURL"], options["apiKey"]
    address = urlsplit(url)
    connection = HTTPConnection(address.netloc, timeout=60)

    def call(text: str) -> HTTPResponse:
        messages = [{"role": "user", "content": text}]
        streamed = {"stream": True, "stream_options": {"include_usage": True}}
        body = json.dumps({"model": "scripted", "messages": messages, **streamed})
        headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
        connection.request("POST", f"{address.path}/chat/completions", body.encode(), headers)
        response = connection.getresponse()
        if response.status != 200:
            sys.exit(f"{response.status}: {response.read()!r}")
        return response

    first_bytes = []
    for _ in range(CALLS):
        time.sleep(0.05)  # an agent runs a tool between two calls
        began = time.perf_counter()
        response = call("hello")
        response.read(1)
        first_bytes.append(round(1000 * (time.perf_counter() - began), 2))
        response.read()
    lags = [
        round((time.time_ns() - json.loads(line[5:])["created"]) / 1e6, 2)
        for line in call("drip")
        if line.startswith(b"data: {")
    ]
    print(json.dumps({"first_bytes": first_bytes, "lags": lags}))


if __name__ == "__main__":
    main(*sys.argv[1:])
