# PyAV and torch only.
_target_: posefeed.pipelines.graphs.PortablePipeline
