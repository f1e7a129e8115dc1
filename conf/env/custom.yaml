# Your own model: env.path=my_env.py:MyEnv; its fields are env keys too
name: custom
path: ???
