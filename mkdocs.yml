site_name: mbbench
site_description: A benchmarking and reproduction harness for model-based reinforcement learning

# The hook lays the site out like the repository, so the paths in `nav` start from the repository's root.
hooks:
  - docs/scripts/site_layout.py
use_directory_urls: false # The built site then opens from a folder, without a server.
watch: [README.md, CONTRIBUTING.md, results/README.md]

nav:
  - Home: README.md
  - Tutorial: docs/tutorial.md
  - Running:
      - Launching sweeps: docs/launching.md
      - SLURM: docs/slurm.md
      - Tasks: docs/tasks.md
      - Variants: docs/variants.md
      - Your own agents and tasks: docs/extending.md
      - Any script: docs/scripts.md
      - Tuning: docs/tuning.md
  - Analysing:
      - Validating a port: docs/validating.md
      - Comparing curves: docs/comparing.md
      - Figures for a paper: docs/figures.md
      - Scores and intervals: docs/statistics.md
      - Published curves: docs/published.md
  - Algorithms:
      - docs/algorithms/sac.md
      - docs/algorithms/mbpo.md
      - docs/algorithms/redq.md
      - docs/algorithms/pets.md
      - docs/algorithms/world-models.md
      - docs/algorithms/planet.md
      - docs/algorithms/dreamer.md
      - docs/algorithms/dreamerv2.md
      - docs/algorithms/dreamerv3.md
      - docs/algorithms/tdmpc2.md
  - Measurements:
      - results/README.md
      - docs/performance.md
  - Reference:
      - docs/api.md
      - docs/glossary.md
  - Development:
      - docs/architecture.md
      - CONTRIBUTING.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # The pages then load nothing from the network.
  features: [content.code.copy, navigation.sections, navigation.footer]

extra_css: [docs/site.css]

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
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            filters: ["!^_", "!^model_config$"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false # Only the names in `mbbench` itself are public.
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
            unwrap_annotated: true
