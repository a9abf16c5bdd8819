# Writes logs/version_N/metrics.csv in the run folder, and sends nothing anywhere.
_target_: lightning.pytorch.loggers.CSVLogger
name: logs
