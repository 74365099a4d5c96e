# A transformer that regresses a chunk of actions. policy.ensembling=0.01 averages them as ACT does.
head:
  _target_: trackpolicy.policy.heads.transformer.TransformerHead
  width: 128
  depth: 3
  heads: 4
