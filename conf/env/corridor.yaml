# Sutton and Barto's short corridor, whose best policy is random
_target_: pgrun.tasks.corridor.Corridor
name: corridor
initial_right: 0.05
max_steps: 1000  # at least 1,000: a cap of 200 biases the first gradient by 23%
