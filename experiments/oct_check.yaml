# The entropy paper at a small scale, for about 1,000 OCT scans: five families of network, at five rates across its range.
grid:
  architectures: [aoctnet, retinet, octnet, alexnet, resnet18]
  learning_rates: [0.001, 0.0024, 0.004, 0.0054, 0.0068]
  stoppers: [patience, entropy, settled]
  max_epochs: 60
