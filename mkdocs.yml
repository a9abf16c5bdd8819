site_name: posefeed
site_dir: build/site
use_directory_urls: false # so that the pages also open from a folder, without a server
exclude_docs: "*.py"
hooks: [docs/hooks.py]
validation:
  omitted_files: warn
  anchors: warn
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, tables]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            members_order: source
            filters: ["!^_"]
            docstring_options: { warnings: false, returns_multiple_items: false, returns_named_value: false }
nav:
  - index.md
  - installing.md
  - tutorial.md
  - troubleshooting.md
  - Guides:
      - labelling.md
      - new-rig.md
      - training.md
      - plan.md
      - reusing.md
      - validation.md
      - predicting.md
      - reports.md
      - smoothing.md
      - evaluating.md
      - animals.md
      - crops.md
      - calibrating.md
      - multiview.md
      - three-d.md
      - distilling.md
      - live.md
      - converting.md
      - kinematics.md
      - sweeps.md
  - Coming from:
      - from-deeplabcut.md
      - from-sleap.md
      - from-lightning-pose.md
      - from-monai.md
  - Reference:
      - configuration.md
      - datasets.md
      - formats.md
      - models.md
      - runtimes.md
      - clusters.md
      - gpu.md
      - python.md
      - api.md
      - video.md
      - cache.md
      - jax.md
      - performance.md
  - Changing posefeed:
      - extending.md
      - architecture.md
      - developing.md
