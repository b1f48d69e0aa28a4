"""Settings, `RETINUE_HOME` and logging."""
