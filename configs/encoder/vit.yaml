# @package _global_
policy:
  encoder:
    _target_: trackpolicy.policy.encoders.backbone.TimmEncoder
    name: vit_small_patch16_224.dino
    pretrained: true
    stage: -1 # the last block that is kept
    points: 32
    options: {dynamic_img_size: true, dynamic_img_pad: true} # frames of any size

normalize:
  images: imagenet
