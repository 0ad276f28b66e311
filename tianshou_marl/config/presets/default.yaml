# What train() uses unless it is told otherwise. docs/defaults.md gives the reasons.

BasePolicy:
  envs: 20
  optim: MuonAdam
  lr_end_factor: 0.02
  policy:
    return_normalization: true
    discount_factor:
      by_episode_length: {50: 0.9, 250: 0.97, .inf: 0.99}
  model:
    encoder: pairwise
    use_last_action: false
  with_sets:
    model: {encoder: entities}
    mixer: {encoder: entities}
    central_mixer: {encoder: entities}

QLearner:
  lag: 1
  step_per_collect: 200
  update_per_step:
    by_episode_length:
      50: {by_steps: {300_000: 0.035, 600_000: 0.015, 1_200_000: 0.008, .inf: 0.005}}
      .inf: {by_steps: {1_200_000: 0.01, .inf: 0.005}}
  batch_size:
    by_agents: {4: 16, .inf: 8}
  buffer_size: 125_000  # less where that many observations would take over 2 GB
  warmup_steps: 800  # at most a tenth of the run
  lr: 4e-3
  optim_kwargs: {weight_decay: 0.25}
  eps_start: 1.0
  eps_end: 0.1
  eps_steps: 0.2
  policy:
    td_lambda: 0.6
    off_policy_lambda:  # over a few steps, uncorrected returns gain no speed for their bias
      by_episode_length: {5: true, .inf: false}
    tau: 0.2
    sequence_length:
      by_episode_length: {50: 50, .inf: 32}
  model:
    dueling: true
    core:  # a truncated one-step episode would bootstrap from a memory that no step trains
      by_episode_length: {1: mlp, .inf: gru}
    hidden_size:
      by_episode_length:
        50: {by_steps: {150_000: 64, .inf: 128}}
        .inf: 64
  mixer: {encoder: standardized}
  central_mixer: {encoder: standardized, hidden_size: 64}

QMIXPolicy:
  mixer:
    by_episode_length: {50: {embed_size: 64, hypernet_size: 128}, .inf: {}}

WQMIXPolicy:
  policy:
    alpha:  # the more agents, the more often one of them spoils a good joint action
      by_agents: {4: 0.1, .inf: 0.03}

QPLEXPolicy:
  by_agents:
    4: {}
    .inf:  # a good joint action is rare, and must be told from the same action taken alone
      eps_steps: 0.6
      batch_size: 32
      update_per_step:
        by_steps: {300_000: 0.02, 1_200_000: 0.01, .inf: 0.005}
      policy:
        td_lambda: 0.0
        sequence_length: 8
        burn_in: 4
        discount_factor:
          by_episode_length: {50: 0.9, 250: 0.95, .inf: 0.99}
      mixer: {margin: 0.1}

QTRANPolicy:
  by_agents:
    .inf: &wary  # for a large team or a short game, in which one agent's mistake can decide the return
      eps_steps: 0.6
      policy: {weight_opt: 0.1, weight_nopt: 1.0, weight_gap: 0.01, off_policy_lambda: true}
    4:
      by_episode_length:
        5: *wary
        .inf:  # one action changes the return very little, so nothing else may add to the noise
          policy:
            weight_opt: 0.1
            weight_nopt: 1.0
            weight_gap: 0.1
            additive: true
            exact_value: true
            td_lambda: 0.2

OffPolicyActorCritic:
  envs: 8
  lag: 1
  step_per_collect: 200
  update_per_step: 0.125
  batch_size: 256
  buffer_size: 1_000_000
  warmup_steps: 8000
  random_warmup: true
  optim: null
  lr: 1e-3
  lr_end_factor: 0.1
  eps_start: 1.0
  eps_end: 0.05
  eps_steps: 0.2
  policy:
    estimation_step: 3
    tau: 0.01
  model:
    hidden_size: 128
    encoder: standardized
    sharing: none
    core:
      by_episode_length: {1: mlp, 20: gru, .inf: mlp}
  critic:
    hidden_size:
      by_episode_length: {20: 128, .inf: 256}
  with_continuous:
    by_episode_length:
      250: &no_epsilon {eps_start: 0.0, eps_end: 0.0}
      .inf:  # a robot that has fallen stays down, so it must learn fast and soon get a new episode
        <<: *no_epsilon
        envs: 2
        warmup_steps: 4000
        optim: MuonAdam
        lr: 3e-3
        policy: {tau: 0.05}
        critic: {hidden_size: 128}
  with_memory:
    batch_size: 16
    policy: {sequence_length: 16}

MADDPGPolicy:
  policy: {teammates: current}

FACMACPolicy:
  mixer: {encoder: standardized}

ActorCritic:
  step_per_collect:
    by_steps: {150_000: 500, .inf: 1000}
  batch_size: null
  repeat_per_collect: 1
  lr: 5e-3
  optim_kwargs: {weight_decay: 0.1}
  policy:
    gae_lambda: 0.8
    ent_coef: 0.005
    value_normalization: true
  with_continuous:
    policy: {gae_lambda: 0.95, ent_coef: 0.0}
    model:
      by_episode_length: {250: {}, .inf: {core: mlp, encoder: standardized}}

IPPOPolicy:
  lag: 1  # its ratio corrects for the older weights, and IAC has none
  repeat_per_collect: 4
  policy: {minibatches: 3}
  with_continuous:
    by_episode_length:
      250: {}
      .inf:
        step_per_collect: 2000
        repeat_per_collect: 6
        lr: 3e-3
        policy: {minibatches: 4}
        model:  # a robot's few agents are different limbs
          by_agents: {8: {sharing: none}, .inf: {}}

IACPolicy:
  step_per_collect: 200
  model: {sharing: none}

HAPPOPolicy:
  model: {sharing: none}
