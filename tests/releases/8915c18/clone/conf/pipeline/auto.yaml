# DALI wherever it is installed and works; otherwise the portable pipeline.
_target_: posefeed.pipelines.graphs.AutoPipeline
