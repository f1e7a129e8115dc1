# Any Gymnasium environment: env.id=FrozenLake-v1; further env keys go to its constructor,
# and so does env.kwargs.NAME, for an argument that is named like one of the keys below
_target_: pgrun.tasks.gymnasium.Gymnasium
name: gymnasium
id: null
path: null  # in place of id: FILE.py:Name, an environment class or a function that makes one
gamma: 0.99
max_episode_steps: null
action_masks: true  # obey action_masks(), info["action_mask"] or obs["action_mask"]
