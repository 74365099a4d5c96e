defaults: [standard, _self_]

rotation: 5.0
brightness: 0.3
contrast: 0.4
saturation: 0.5
