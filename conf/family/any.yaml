# Keys of every method.
path: null  # for algo=custom
optimizer: adam  # adam, muon, sgd
momentum: 0.95  # of muon
schedule: linear  # constant, linear, cosine, robbins_monro, harmonic_cosine (the product of those two)
decay_iterations: 100  # robbins_monro: lr / (1 + iteration / decay_iterations)
max_grad_norm: null
horizon: null  # length of a training episode; null follows the environment
wide_starts: true  # use the environment's training starts
