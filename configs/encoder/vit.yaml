# @package _global_
policy:
  encoder:
    _target_: trackpolicy.policy.encoders.backbone.TimmEncoder
    name: vit_small_patch16_224.dino
    pretrained: true
    stage: -1 # the last block that is kept
    points: 32
    options: {dynamic_img_size: true, dynamic_img_pad: true} # frames of any size
    mean_std: null # of the RGB values that it was trained on; by default timm's record

normalize:
  images: imagenet # which stands for mean_std
