"""Programs that Retinue installs into its cache on first use."""
