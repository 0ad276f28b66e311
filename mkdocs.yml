site_name: tianshou_marl
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions: [tables, fenced_code]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            filters: public
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false
nav:
  - Start here:
      - Getting started: index.md
      - Tutorial: tutorial.md
      - Glossary: glossary.md
  - Guides:
      - Training: training.md
      - Environments: environments.md
      - Continuous and mixed actions: actions.md
      - Teams and self-play: teams.md
      - Networks and encoders: encoders.md
      - In your Tianshou script: pipeline.md
      - Sweeps, searches and reports: comparing.md
      - Callbacks: callbacks.md
      - Agents that exchange messages: messages.md
      - Write your own: extending.md
      - Deploying agents: deployment.md
      - Troubleshooting: troubleshooting.md
      - Coming from PyMARL: pymarl.md
  - Algorithms:
      - Choosing an algorithm: algorithms/index.md
      - Q-learners: algorithms/q-learners.md
      - Independent DQN: algorithms/dqn.md
      - VDN: algorithms/vdn.md
      - QMIX: algorithms/qmix.md
      - Weighted QMIX: algorithms/wqmix.md
      - QPLEX: algorithms/qplex.md
      - QTRAN: algorithms/qtran.md
      - On-policy actor-critics: algorithms/actor-critics.md
      - IAC: algorithms/iac.md
      - IPPO: algorithms/ippo.md
      - MAPPO: algorithms/mappo.md
      - HAPPO: algorithms/happo.md
      - Off-policy actor-critics: algorithms/off-policy-actor-critics.md
      - MASAC: algorithms/masac.md
      - MADDPG: algorithms/maddpg.md
      - MATD3: algorithms/matd3.md
      - FACMAC: algorithms/facmac.md
  - In depth:
      - Results: results.md
      - Evidence: evidence.md
      - Defaults: defaults.md
      - Speed: speed.md
      - The fast buffer and collector: fast-parts.md
      - Supported APIs: environment-apis.md
      - Built-in tasks: tasks.md
  - API reference:
      - Overview: api/index.md
      - Training: api/training.md
      - Environments: api/environments.md
      - Policies: api/policies.md
      - Teams and self-play: api/games.md
      - Networks: api/networks.md
      - Data: api/data.md
      - Sweeps and reports: api/studies.md
      - Deployment and checks: api/tools.md
