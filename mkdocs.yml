# `make site` builds this, and `make lint` does so too.
site_name: trackpolicy
site_dir: build/manual
use_directory_urls: false # so that the pages open from disk, without a server

theme:
  name: readthedocs
  highlightjs: false # it would be loaded from another host
extra_css: [style.css]
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - Map of the manual: index.md
      - tutorial.md
      - glossary.md
  - How-to guides:
      - your-data.md
      - remote.md
      - data-tools.md
      - points.md
      - pixels.md
      - so100.md
      - arm.md
      - evaluation.md
      - deployment.md
      - corrections.md
      - runs.md
      - onnx.md
      - export.md
      - tracking.md
      - cotracker.md
      - droid.md
      - cluster.md
      - extending.md
  - Reference:
      - commands.md
      - configuration.md
      - keys.md
      - formats.md
      - mapping.md
      - findings.md
      - store.md
      - video.md
      - policies.md
      - metrics.md
      - runtime.md
      - api.md
      - results.md
      - benchmarks.md
      - references.md
  - How it works:
      - finders.md
      - warping.md
      - training.md
      - architecture.md
