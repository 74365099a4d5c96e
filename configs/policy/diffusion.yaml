# Diffusion Policy's U-Net, at a small size. experiment=pusht_diffusion_policy has the paper's.
head:
  _target_: trackpolicy.policy.heads.diffusion.DiffusionHead
  width: 64 # channels of the first level; each further level doubles them
  depth: 2 # levels
  kernel: 5
  sampler: ddim # or ddpm
  noise_levels: 100
  steps: 10 # of sampling
  prediction: v_prediction # or epsilon, sample
  clip: null # a bound on normalized actions, which epsilon needs: 1.0 suits normalize=min_max
  draws: 1
