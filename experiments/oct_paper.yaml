# Karthik and Mahadevappa (2024) as published: 12 architectures × 30 rates × 2 rules, 720 trials.
# Meant for the whole Kermany OCT set, with its given test folder, on GPUs.
precision: fp32
selection_metric: accuracy
data:
  image_size: 100
  val_fraction: 0.2
  group_by: image       # the paper's 80/20 split is stratified by class alone
  leakage: keep         # and the published test folder shares patients with the training folder
grid:
  architectures: [alexnet, vgg11, vgg13, vgg16, vgg19, resnet18, resnet34, resnet50,
                  retinet, aoctnet, deepoct, octnet]
  learning_rates: [0.001, 0.0012, 0.0014, 0.0016, 0.0018, 0.002, 0.0022, 0.0024, 0.0026, 0.0028,
                   0.003, 0.0032, 0.0034, 0.0036, 0.0038, 0.004, 0.0042, 0.0044, 0.0046, 0.0048,
                   0.005, 0.0052, 0.0054, 0.0056, 0.0058, 0.006, 0.0062, 0.0064, 0.0066, 0.0068]
  stoppers:
    - {rule: patience, patience: 7}
    - {rule: entropy, min_epochs: 3}
  paired: false         # the entropy rule trains on the validation images too
  batch_size: 128
  max_epochs: 100
  batchnorm_images: 0   # running averages, as trained
