# ${oc.select:..preset.KEY,DEFAULT} is DEFAULT, unless the experiment has a preset for KEY. model.KEY=... overrules both.
# The plan decides backbone, frozen_stride, freeze_depthwise, backbone_lr and label_offset where they are null.
_target_: posefeed.models.heatmap.HeatmapModel
backbone: ${oc.select:..preset.backbone,null} # any timm model
pretrained: ${oc.select:..preset.pretrained,true} # or false, or a file of the backbone's weights
max_stride: ${oc.select:..preset.max_stride,16} # the backbone is cut after its feature map of this stride
frozen_stride: ${oc.select:..preset.frozen_stride,null} # pretrained layers up to this stride are not trained; 0 trains all
freeze_depthwise: null # nor are pretrained depthwise convolutions, whose gradients are slow
backbone_lr: null # the backbone learns at this share of optimizer.lr
blocks: ${oc.select:..preset.blocks,null} # keep only the first so many blocks in each stage of a ResNet, ...
width: ${oc.select:..preset.width,1} # ... and this share of the channels inside them
channels: ${oc.select:..preset.channels,48} # of the decoder
dilated_channels: ${oc.select:..preset.dilated_channels,96} # of the dilated layers that see the whole animal; 0 has none
recurrent_channels: 0 # of the head that sees five frames; 0 has none
view_votes: 0 # how far one view may raise the logits of another; 0 keeps the views apart
label_offset: null # learn a shift that all labels share, which turning the frames would hide
