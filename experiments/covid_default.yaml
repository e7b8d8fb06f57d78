# The members of covid_check.yaml under the default recipe: about half an hour on 2 cores.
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
    - inception_v3.tv_in1k
