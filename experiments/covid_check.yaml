# covid_paper.yaml, as far as two cores and the DenseNet-121 weights allow. docs/results.md lists the differences.
selection_metric: accuracy
data:
  image_size: 224
  leakage: keep
ensemble:
  members:
    - vgg16.tv_in1k
    - resnet50.tv_in1k
    - wide_resnet50_2.tv_in1k
    - {name: densenet121.tv_in1k, alias: densenet121-a}
    - {name: densenet121.tv_in1k, alias: densenet121-b}
    - {name: inception_v3.tv_in1k, finetune_epochs: 30}
  batch_size: 32
  optimizer: adamw
  schedule: plateau
  head_epochs: 30
  head_learning_rate: 1e-3
  feature_views: 10
  finetune_epochs: 20
  finetune_learning_rate: 1e-4
  warmup_epochs: 0
  max_gradient_norm: null
  stack_epochs: 15
  stack_learning_rate: 1e-3
  augmentation: {min_crop_area: 0.08, horizontal_flip: true}
