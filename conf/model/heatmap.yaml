_target_: posefeed.models.heatmap.HeatmapModel
backbone: resnet18.a1_in1k # any timm model
pretrained: true # or false, or a file of the backbone's weights
max_stride: 16 # the backbone is cut after its feature map of this stride
frozen_stride: 4 # pretrained layers up to this stride are not trained; 0 trains all
channels: 48 # of the decoder
context_channels: 96 # of the dilated layers that see the whole animal; 0 has none
