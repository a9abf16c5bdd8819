# Writes tensorboard/ in the run folder, beside logs/. It needs the extra `tensorboard`.
_target_: lightning.pytorch.loggers.TensorBoardLogger
name: tensorboard
version: "" # a resumed run goes on in the same folder
default_hp_metric: false
