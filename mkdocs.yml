site_name: loopledger
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy, search.highlight]
markdown_extensions:
  - toc: {permalink: true}
  - pymdownx.superfences
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            allow_inspection: false  # the extension is read from its stub, so the site needs no build
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            extensions: [docs/api.py]
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            overloads_only: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
nav:
  - Contents: index.md
  - Tutorials:
      - tutorials/first-flow.md
      - tutorials/first-workflow.md
  - How-to guides:
      - Control flow:
          - how-to/approvals.md
          - how-to/fan-out.md
          - how-to/race.md
          - how-to/recursion.md
          - how-to/saga.md
          - how-to/other-agents.md
      - In production:
          - how-to/chat-service.md
          - how-to/serve-over-http.md
          - how-to/background-job.md
          - how-to/schedule.md
          - how-to/deploy.md
          - how-to/query-runs.md
          - how-to/evaluate-a-change.md
          - how-to/erase-a-user.md
      - Coming from another library:
          - how-to/from-langgraph.md
          - how-to/from-agent-framework.md
          - how-to/from-rp-engine.md
  - Concepts:
      - concepts/ledger.md
      - concepts/loops-and-joins.md
      - concepts/durability.md
      - concepts/reuse.md
  - Reference:
      - Defining a workflow:
          - reference/flows.md
          - reference/graphs.md
          - reference/file.md
          - reference/nodes.md
          - reference/executors.md
          - reference/paths.md
          - reference/scheduling.md
          - reference/values.md
      - Models:
          - reference/models.md
          - reference/providers.md
          - reference/chats.md
      - Running:
          - reference/running.md
          - reference/pauses.md
          - reference/stores.md
          - reference/workers.md
          - reference/batches.md
          - reference/runsets.md
          - reference/backtests.md
      - Changing a workflow:
          - reference/changes.md
          - reference/versions.md
      - reference/api.md
      - reference/cli.md
      - reference/server.md
      - reference/page.md
      - reference/formats.md
      - reference/limits.md
  - benchmarks.md
  - architecture.md
