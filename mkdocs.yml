site_name: speedproof
site_description: Fast scientific workloads, and the workflow that proves them right and measures what they gain.

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

exclude_docs: tools/

# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: public
            members_order: __all__
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false

nav:
  - Start: index.md
  - install.md
  - Workloads:
      - search.md
      - embedding.md
      - evaluation.md
      - fde.md
      - particles.md
      - particles-grid.md
      - kde.md
      - games.md
      - simulate.md
      - particles-files.md
      - painn.md
      - painn-models.md
      - painn-dynamics.md
      - painn-relax.md
      - painn-commands.md
      - painn-workflow.md
      - spectra.md
      - grids.md
      - devices.md
      - gpu-check.md
      - jobs.md
      - limits.md
  - Proving a speed-up:
      - prove.md
      - judging.md
      - tutorial.md
      - workloads.md
      - workflow.md
      - report.md
      - cluster.md
  - Measurements:
      - performance.md
      - results.md
  - Reference:
      - api/speedproof.md
      - api/fde.md
      - api/particles.md
      - api/painn.md
      - api/spectra.md
      - api/grids.md
      - api/device.md
      - formats.md
  - Contributing:
      - architecture.md
      - development.md
