defaults: [none, _self_]

crop_area: 0.9
brightness: 0.2
contrast: 0.2
saturation: 0.2
hue: 0.05
