# Writes logs/version_N/metrics.csv in the run folder, and sends nothing anywhere.
_target_: posefeed.training.csv_logger.PatientCSVLogger
name: logs
