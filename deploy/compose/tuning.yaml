# Temporal's dynamic configuration. A run is many short steps, which its defaults slow down.
history.transferProcessorMaxPollRPS:
  - value: 10000
history.timerProcessorMaxTimeShift:
  - value: 10ms
