_target_: posefeed.models.heatmap.HeatmapModel
backbone: resnet18.a1_in1k # any timm model
pretrained: true # or false, or a file of the backbone's weights
max_stride: 16 # the backbone is cut after its feature map of this stride
frozen_stride: 4 # pretrained layers up to this stride are not trained; 0 trains all
channels: 48 # of the decoder
dilated_channels: 96 # of the dilated layers that see the whole animal; 0 has none
recurrent_channels: 0 # of the head that sees five frames; 0 has none
view_votes: 0 # how far one view may raise the logits of another; 0 keeps the views apart
