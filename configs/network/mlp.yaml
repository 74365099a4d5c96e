# Features side by side, an MLP, and the head that `policy=` chooses. See docs/policies.md.
_target_: trackpolicy.policy.networks.mlp.MlpNetwork
head: ${policy.head}
width: ${policy.width}
encoder: ${policy.encoder}
subtract_background: ${policy.subtract_background}
crop_cm: ${policy.crop_cm}
detector: ${policy.detector}
origin: ${policy.origin}
tokens: ${policy.tokens}
point_encoder: ${policy.point_encoder}
guide_grid: ${policy.guide_grid}
object: ${policy.object}
object_jitter: ${policy.object_jitter}
