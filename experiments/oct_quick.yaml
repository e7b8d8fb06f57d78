# A small grid for about 1,000 OCT scans: about 10 minutes on 2 cores.
grid:
  architectures: [aoctnet, retinet, resnet18]
  learning_rates: [0.001, 0.002, 0.004]
  stoppers: [patience, entropy, settled]
  max_epochs: 40
