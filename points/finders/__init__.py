"""The finders that come with trackpolicy. Each has pixels of its own, and gives stored ones."""
