# Tells actionlint the labels of your runners. It goes in .github/.
self-hosted-runner:
  labels: [gpu]
