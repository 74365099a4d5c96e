_target_: my_lab.finder.ColourFinder
tolerance: 30.0
