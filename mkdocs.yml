site_name: nuvec
site_dir: build/site
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.tabs, navigation.footer, content.code.copy, search.highlight, toc.follow]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

extra_css: [docs/site/style.css]
hooks: [docs/site/hooks.py]
plugins:
  - search:
      separator: '[\s\-\.,()]+'
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs.site.live]
            allow_inspection: false
            docstring_options: { warn_missing_types: false }
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            show_if_no_docstring: true
            line_length: 80
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

nav:
  - Start:
      - Overview: README.md
      - docs/tutorial.md
      - docs/guides/pytorch.md
      - docs/guides/jax-and-numpy.md
      - docs/coming-from-mlx.md
      - docs/glossary.md
  - Guides:
      - docs/guides/training.md
      - docs/guides/language-models.md
      - docs/guides/loops.md
      - docs/guides/speed.md
      - docs/guides/debugging.md
  - Details:
      - docs/api.md
      - docs/transforms.md
      - docs/numerics.md
      - docs/files.md
      - docs/gpu.md
      - docs/distributed.md
      - docs/limits.md
      - docs/differences.md
      - bench/README.md
      - CHANGELOG.md
  - Reference:
      - docs/reference.md # hooks.py adds the pages that follow it
  - Contributors:
      - CONTRIBUTING.md
      - docs/architecture.md
      - docs/testing.md
      - docs/metal.md
