# `make docs` builds the site. There is no list of pages here: scripts/site_hooks.py orders them as the README does.
site_name: Callboard
site_description: A durable, event-driven workflow engine on NATS JetStream
site_dir: build/site
use_directory_urls: false # So that the site can also be read from the disk.
strict: true

validation:
  links: {absolute_links: warn, anchors: warn, not_found: warn, unrecognized_links: warn}

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

hooks: [scripts/site_hooks.py]

markdown_extensions:
  - attr_list
  - mkdocs-click
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [build/site-source]
          options:
            docstring_style: null
            heading_level: 3
            members_order: source
            separate_signature: true
            show_attribute_values: false
            show_if_no_docstring: true
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false
