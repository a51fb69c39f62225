# The manual's site. `make manual` has scripts/manual.py assemble docs_dir, and then builds it.
site_name: pessibench
docs_dir: build/manual-source
site_dir: build/site/manual
use_directory_urls: false  # so that the links work when a page is opened as a file

theme:
  font: false  # the site fetches nothing from the network
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [docs/manual.css]

validation:
  invalid_links: true
  invalid_link_anchors: true

markdown_extensions:
  - attr_list
  - tables
  - toc: { permalink: true, toc_depth: 3 }
  - pymdownx.highlight
  - pymdownx.magiclink
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [build/package]
          options:
            docstring_options: { returns_multiple_items: false, returns_named_value: false }
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Overview: README.md
  - Explore the results: ../index.html
  - Start here:
      - Concepts: docs/concepts.md
      - "Tutorial: add a method": docs/tutorial.md
      - Glossary: docs/glossary.md
  - Findings:
      - Results: docs/results.md
      - The paper's claims: docs/paper.md
      - Function approximation: docs/features.md
      - The auto agent: docs/auto.md
      - Leaderboard: docs/leaderboard.md
  - Guides:
      - Tasks and data: docs/data.md
      - Held-out families: docs/families.md
      - Continuous tasks: docs/continuous.md
      - What a critic gets wrong: docs/critics.md
      - Experiments: docs/experiments.md
      - Protocols and statistics: docs/protocols.md
      - Your own method or task: docs/extending.md
      - Your own neural method: docs/neural-methods.md
      - An answer for your own dataset: docs/compare.md
      - Clusters: docs/clusters.md
  - Reference:
      - Methods: docs/methods.md
      - Python API:
          - pessibench.envs: reference/envs.md
          - pessibench.algorithms: reference/algorithms.md
          - pessibench.algorithms.neural: reference/neural.md
          - pessibench.suite: reference/suite.md
      - Command line: reference/commands.md
      - File formats: docs/formats.md
      - Speed: docs/speed.md
  - Project:
      - Contributing: CONTRIBUTING.md
      - Architecture: docs/architecture.md
      - Changelog: CHANGELOG.md
