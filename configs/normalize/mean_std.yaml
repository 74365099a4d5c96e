defaults: [min_max, _self_]

mode: mean_std
