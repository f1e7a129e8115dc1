defaults:
  - /preset/textbook/gpomdp@_global_
