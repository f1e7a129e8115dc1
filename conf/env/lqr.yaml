# The linear-quadratic regulator
_target_: pgrun.tasks.lqr.LQR
name: lqr
# Each matrix is a list of rows, or a number for that multiple of the identity.
A: 1.0
B: 1.0
Q: 1.0
R: 1.0
noise: 0.0
start_scale: 1.0
gamma: 0.95
