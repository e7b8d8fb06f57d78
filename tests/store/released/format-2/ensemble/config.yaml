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
ensemble:
  batch_size: 32
  optimizer: adamw
  momentum: 0.9
  weight_decay: 0.01
  class_weights: none
  head_epochs: 30
  head_learning_rate: 0.001
  finetune_epochs: null
  finetune_learning_rate: 0.0001
  schedule: plateau
  feature_views: 5
  augmentation:
    min_crop_area: 0.6
    horizontal_flip: true
    vertical_flip: false
  stopper: null
  members:
  - aoctnet/entropy
  - aoctnet/patience
  stack_epochs: 15
  stack_learning_rate: 0.001
  workers_per_member: 1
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
