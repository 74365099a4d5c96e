"""Action heads: modules with `loss` and `sample` over chunks of normalized actions."""
