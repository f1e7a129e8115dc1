defaults:
  - /preset/textbook/a2c@_global_
