# ${oc.select:..preset.KEY,DEFAULT} is DEFAULT, unless the experiment has a preset for KEY. model.KEY=... overrules both.
_target_: posefeed.models.heatmap.HeatmapModel
backbone: ${oc.select:..preset.backbone,resnet18.a1_in1k} # any timm model
pretrained: ${oc.select:..preset.pretrained,true} # or false, or a file of the backbone's weights
max_stride: ${oc.select:..preset.max_stride,16} # the backbone is cut after its feature map of this stride
frozen_stride: ${oc.select:..preset.frozen_stride,4} # pretrained layers up to this stride are not trained; 0 trains all
blocks: ${oc.select:..preset.blocks,null} # keep only the first so many blocks in each stage of a ResNet, ...
width: ${oc.select:..preset.width,1} # ... and this share of the channels inside them
channels: ${oc.select:..preset.channels,48} # of the decoder
dilated_channels: ${oc.select:..preset.dilated_channels,96} # of the dilated layers that see the whole animal; 0 has none
recurrent_channels: 0 # of the head that sees five frames; 0 has none
view_votes: 0 # how far one view may raise the logits of another; 0 keeps the views apart
