# The settled rule on networks that played no part in its choice.
data:
  image_size: 64
grid:
  architectures: [retinet, resnet34, timm:mobilenetv3_small_100]
  learning_rates: [0.001, 0.002, 0.004]
  stoppers: [patience, settled, entropy]
