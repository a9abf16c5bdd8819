_target_: examples.grey_pipeline.GreyPipeline
saturation: 0.0
