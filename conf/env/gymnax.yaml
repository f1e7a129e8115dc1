# Any gymnax environment: env.id=Breakout-MinAtar; its parameters are env keys too
_target_: pgrun.tasks.gymnax.Gymnax
name: gymnax
id: ???
gamma: 0.99
max_steps_in_episode: null
