# @package _global_
policy:
  encoder:
    _target_: trackpolicy.policy.encoders.backbone.TimmEncoder
    name: resnet18.a1_in1k
    pretrained: true
    stage: -1 # the last, at 1/32 of the resolution; each earlier one doubles that
    points: 32
    group_norm: false # in place of batch normalization; needs pretrained=false
    mean_std: null # of the RGB values that it was trained on; by default timm's record

normalize:
  images: imagenet # which stands for mean_std
