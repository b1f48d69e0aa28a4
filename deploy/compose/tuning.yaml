# Temporal's dynamic configuration. A run is many short steps, which its defaults slow down.
history.transferProcessorMaxPollRPS:
  - value: 10000
history.timerProcessorMaxTimeShift:
  - value: 10ms
# Nothing uses the HTTP API, and a web page could post to it at the container's address.
frontend.httpAllowedHosts:
  - value: [none.invalid]
