# Each point is known by the patches around it. It needs no weights. See docs/points.md.
_target_: trackpolicy.points.finders.patches.PatchFinder
