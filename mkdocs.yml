# The documentation site. Build it with `zensical build --strict`.
site_name: striate
site_description: Hierarchical models of natural image statistics, measured against V1.
use_directory_urls: false # The built site also opens from the file system.

theme:
  font: false # Pages request nothing from other hosts.
  features: [content.code.copy, navigation.sections]

nav:
  - Home: index.md
  - Getting started: [tutorial.md, pretrained.md, notebooks.md, glossary.md]
  - Manual:
      - inputs.md
      - models.md
      - likelihood.md
      - colour-and-video.md
      - synthesis.md
      - pytorch.md
      - physiology.md
      - reproductions.md
      - denoising.md
      - texture.md
      - scale.md
      - benchmarks.md
  - Reference: [api.md, reference.md, file-format.md, architecture.md]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
