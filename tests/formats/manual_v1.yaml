# What the manual of version 0.1.0 showed. Remove an entry only if CHANGELOG.md gives its upgrade step.

commands:
  - prepare audio/bursts.csv prepared/bursts
  - prepare corpus/ s3://bucket/speech
  - train data.source=s3://bucket/bursts data.target=s3://bucket/speech run.dir=s3://bucket/runs/first
  - evaluate s3://bucket/runs/first/model s3://bucket/speech
  - prepare downloads/emodb data/emodb
  - prepare downloads/ASVP-ESD data/asvp-verbal --part verbal
  - prepare downloads/EmoGator data/emogator --classes anger,disgust,fear,happy,sadness,neutral
  - inspect data/mine data/other
  - predict runs/first/model interview.wav audio/speech.csv
  - predict runs/first/model interview.wav --timeline -o timeline.csv
  - predict runs/first/model prepared/speech --embedding --intensity --tokens -o speech.parquet
  - evaluate runs/first/model prepared/speech --json
  - report sweeps/emodb/trials/007/run -o trial-7.html
  - tune --config quick data.source=data/emogator data.target=data/emodb run.dir=sweeps/emodb
  - study --config ablations study.data=data run.dir=studies/ablations
  - study --config main study.data=data run.dir=studies/main
  - >-
    tune --config quick 'space.encoder.name=[whisper-medium, whisper-tiny]' data.source=data/emogator
    data.target=data/emodb run.dir=sweeps/emodb
  - >-
    study --config ablations data.source=data/ravdess data.target=data/emodb run.dir=studies/short seed=0
    encoder.name=whisper-tiny encoder.freeze=true encoder.layers=0.25-0.6 encoder.pool_frames=25 encoder.level=true
    model.standardise=true train.epochs=1 train.learning_rate=2e-3
  - train data.source=prepared/bursts data.target=prepared/speech run.dir=runs/second seed=1
  - suggest runs/first/model prepared/speech -n 25 -o labels.csv
  - >-
    train data.source=prepared/bursts data.target=prepared/speech run.dir=runs/labelled data.labels=labels.csv
    data.use_speakers=true
  - >-
    train data.source=prepared/bursts data.target=prepared/speech run.dir=runs/shares 'adapt.class_shares={anger:
    0.5}' adapt.strictness=0.8
  - >-
    train 'data.source=[prepared/bursts, prepared/acted]' 'data.target=[prepared/speech, prepared/calls]'
    run.dir=runs/many
  - train data.source=prepared/bursts data.target=prepared/calls run.dir=runs/calls train.start_from=runs/first/model
  - train --keys
  - prepare SRC OUT --corpus folders --classes all --map excited=happy,wut=anger --map other=
  - prepare SRC OUT --heldout 0.3 --seed 1 --segment-seconds 10 --max-skipped 1 --workers 2
  - predict OWNER/NAME a.wav --format csv -o a.csv
  - predict OWNER/NAME a.wav --format jsonl -o a.jsonl
  - predict OWNER/NAME a.wav --format parquet -o a.parquet
  - predict OWNER/NAME a.wav --format table --window 2 --like speech
  - evaluate MODEL DATA --split heldout
  - evaluate MODEL DATA --split train
  - train --config recipe.yaml data.cache_dir=s3://bucket/cache cluster.launcher=inprocess cluster.device=cpu
  - train adapt.method=none adapt.class_shares=uniform data.target_snr=10 encoder.layers=6-14 zero.stage=3
  - train zero.offload=true train.activation_checkpointing=true train.accumulate=2 cluster.workers=4
  - tune --check encoder.name=whisper-small 'space.seed=[0, 1, 2]'
  - tune --config paper sweep.search=random sweep.trials=9 sweep.rungs=0 sweep.reduction=2 sweep.parallel=2
  - tune --config sweep.yaml
  - study --config study.yaml --check
  - study --config ablations 'data.target=[a, b]' 'study.variants=[full model, no lens]'

files:
  sweep.yaml: |
    extends: finetune            # a training recipe or file
    train.epochs: 10             # keys that all trials share
    sweep:
      search: optuna
      trials: 40
    space:
      encoder.name: [whisper-small, wavlm]
      encoder.layers: [[0.5], [0.25-0.6]]
      model.curvature: {low: 0.1, high: 4, log: true}
      model.codebook_size: {low: 16, high: 512, log: true}
  study.yaml: |
    extends: default
    study:
      sources: emogator
      targets: [emodb, ravdess]    # a source is never paired with itself
      encoders: [whisper-small]    # leave out for each recipe's own
      seeds: [0, 1, 2]
      parallel: 2                  # leave out for all that fit
    variants:
      ours: {}                     # the first is the reference
      flat: {model.geometry: euclidean}
      theirs: paper                # a recipe
      theirs in noise: {extends: paper, data.target_snr: 10}
  recipe.yaml: |
    extends: paper
    encoder:
      name: wavlm
      layers: [0.5]
    train.learning_rate: 3e-4

recipes: [
  default, neutral, finetune, paper, euclidean, euclidean-no-lens, no-lens, continuous-only, tokens-only, concatenate,
  euclidean-transport, adversarial, deepjdot, source-only, supervised,
]

sweep_trials: {default: 108, quick: 12, paper: 108}
study_runs: {main: 216, verbal: 180, ablations: 33, sensitivity: 39, noise: 15, default-ablations: 54}

# Every key, with its default. The value after it is that of the paper recipe.
settings:
  seed: [0]
  data.source: ["[]"]
  data.target: ["[]"]
  data.classes: ["[]"]
  data.labels: ["[]"]
  data.use_speakers: [false]
  data.supervised: [false]
  data.source_split: [auto, all]
  data.target_split: [all]
  data.target_snr: [null]
  data.max_seconds: [8.0]
  data.cache_dir: [null]
  data.cache_limit_gb: [20.0]
  encoder.name: [whisper-medium, voc2vec]
  encoder.freeze: [true, false]
  encoder.layers: ["[0.25-0.6]", "[1.0]"]
  encoder.combine: [mean]
  encoder.pool_frames: [25, 1]
  encoder.level: [true, false]
  encoder.dropout: [null]
  model.standardise: [true, false]
  model.geometry: [hyperbolic]
  model.curvature: [1.0]
  model.width: [64, 256]
  model.bottleneck: [32, 128]
  model.codebook_size: [64, 256]
  model.commitment: [0.25]
  model.fusion: [mobius]
  model.lens: [true]
  adapt.method: [voting, nova]
  adapt.keep_better: [true, false]
  adapt.class_shares: [estimate, source]
  adapt.strictness: [0.5, 1.0]
  adapt.epsilon: [0.05]
  adapt.iterations: [50]
  adapt.flat_costs: [false]
  adapt.vote_weight: [12.0]
  adapt.transport_weight: [0.0, 1.0]
  adapt.label_weight: [1.0]
  adapt.domain_weight: [0.1]
  train.epochs: [null, 30]
  train.max_steps: [null]
  train.batch_size: [128, 16]
  train.accumulate: [1]
  train.activation_checkpointing: [false]
  train.precision: [auto]
  train.start: [ridge, random]
  train.start_from: [null]
  train.noise: [1.5, 0.0]
  train.balance_classes: [true, false]
  train.restart_codes: [25, 0]
  train.judge_every: [0]
  train.learning_rate: [0.0003, 0.0001]
  train.encoder_learning_rate: [3e-05]
  train.warmup: [0.1]
  train.weight_decay: [0.01]
  train.betas: ["[0.9, 0.98]"]
  train.clip_norm: [1.0]
  train.codebook_weight: [1.0]
  cluster.launcher: [ray]
  cluster.address: [null]
  cluster.workers: [1]
  cluster.cores: [null]
  cluster.device: [auto]
  cluster.restarts: [3]
  cluster.wait_seconds: [60.0]
  cluster.timeout_minutes: [30.0]
  zero.stage: [2]
  zero.offload: [false]
  run.dir: [null]
  run.checkpoint_minutes: [10.0]
  run.epoch_checkpoint_seconds: [60.0]
  run.keep_checkpoints: [2]
