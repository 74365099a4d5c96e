defaults: [min_max, _self_]

mode: quantile
