name: mlp
