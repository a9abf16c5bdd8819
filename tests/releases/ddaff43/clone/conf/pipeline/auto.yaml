# DALI wherever it is installed and works; otherwise the portable pipeline.
name: auto
