seed: 0
precision: auto
selection_metric: balanced_accuracy
data:
  image_size: 32
  resize: stretch
  channels: null
  intensity_range: null
  group_pattern: null
  group_by: patient
  leakage: drop
  near_copies: list
  positive_class: null
  folds: 2
  given_split: use
  val_fraction: null
  test_fraction: 0.15
  skip_unreadable: false
  image_root: null
  path_column: null
  label_column: null
  group_column: null
  split_column: null
  sheet: null
  encoding: utf-8
grid:
  batch_size: 16
  optimizer: adam
  momentum: 0.9
  weight_decay: 0.0
  class_weights: none
  max_epochs: 6
  batchnorm_images: 128
  architectures:
  - aoctnet
  learning_rates:
  - 0.004
  stoppers:
  - rule: patience
    patience: 7
  - rule: entropy
    min_epochs: 3
    ratio: 0.1
  paired: true
  repeats: 1
calibration:
  temperature: true
  sensitivity: 0.9
resources:
  gpus_per_trial: auto
  cpus_per_trial: auto
  max_hours: null
  wait_minutes: 30.0
  checkpoint_seconds: 120.0
tracking:
  experiment: raytrain
  log_model: true
report:
  automatic: false
  margin: 0.01
