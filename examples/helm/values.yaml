image: localhost/tritonserver:sandbox # on a real cluster: NVIDIA's tritonserver image
replicas: 1
factor: 2 # any other value fails the model's check, which shows what a bad release looks like
