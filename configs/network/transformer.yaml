# The inputs attend to each other and to the cameras' patches. See docs/policies.md.
defaults: [mlp, _self_]

_target_: trackpolicy.policy.networks.transformer.TransformerNetwork
token_width: 64
depth: 2
heads: 4
