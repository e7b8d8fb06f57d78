# Hernández Santa Cruz (2021) as published, for the COVID-CT slices and their given split.
precision: fp32
selection_metric: accuracy
data:
  image_size: 224
  leakage: keep         # the published split, untouched
ensemble:
  members:
    - vgg16.tv_in1k
    - resnet50.tv_in1k
    - wide_resnet50_2.tv_in1k
    - densenet161.tv_in1k
    - densenet169.tv_in1k
    - {name: inception_v3.tv_in1k, finetune_epochs: 30}
  batch_size: 32
  optimizer: adamw
  schedule: plateau
  head_epochs: 30
  head_learning_rate: 1e-3
  feature_views: 30     # fresh views in every epoch
  finetune_epochs: 20
  finetune_learning_rate: 1e-4
  warmup_epochs: 0
  max_gradient_norm: null
  stack_epochs: 15
  stack_learning_rate: 1e-3
  augmentation: {min_crop_area: 0.08, horizontal_flip: true}
