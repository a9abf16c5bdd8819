_target_: posefeed.training.wandb.WandbLogger
project: posefeed
entity: null
group: null # null is the name of the sweep's folder
name: null # null is the name of the run's folder
tags: []
mode: auto # online if there is a login and the server answers; or offline
