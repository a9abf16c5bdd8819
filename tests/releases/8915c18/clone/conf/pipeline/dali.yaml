# DALI, or an error.
_target_: posefeed.pipelines.graphs.DaliPipeline
