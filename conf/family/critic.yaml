critic:  # null is the policy's value, or algo.lr
  name: null  # mlp, linear, or shared for an output on the policy's own torso; a linear policy gets mlp
  width: null
  depth: null
  activation: null
  lr: null
  aids: true  # use the environment's stakes and value map
