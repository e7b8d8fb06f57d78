# Four light members on smaller images, for the 746 COVID-CT slices: about 10 minutes on 2 cores.
data:
  image_size: 160
ensemble:
  members: [densenet121.tv_in1k, resnet50.tv_in1k, resnet34.tv_in1k, resnet18.tv_in1k]
