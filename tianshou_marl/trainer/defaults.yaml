# train()'s defaults, by policy class. A class takes those of its bases, and its own come last.
# Any value can be a table `by_episode_length`: the first entry that is at least the environment's time
# limit applies, or the last if it states none.

BasePolicy:
  envs: 8

QLearner:
  step_per_collect: 200
  update_per_step: 0.02
  batch_size: 32
  buffer_size: 125_000  # less where that many observations would take over 2 GB
  warmup_steps: 800  # at most a tenth of the run
  lr: 2e-3
  lr_end_factor: 0.02
  eps_start: 1.0
  eps_end: 0.25
  eps_steps: 0.2
  policy:
    discount_factor:
      by_episode_length: {50: 0.9, 100: 0.97, .inf: 0.99}
    td_lambda: 0.6
    tau: 0.05
    reward_normalization: true
    sequence_length: 64
  model:
    dueling: true
    use_last_action: false

ActorCritic:
  lr_end_factor: 1.0
  batch_size: null

IPPOPolicy:
  step_per_collect: 800
  repeat_per_collect: 8
  lr: 7e-4

IACPolicy:
  step_per_collect: 80
  repeat_per_collect: 1
  lr: 3e-4
  model:
    sharing: none
