# Your own method: algo.path=mine.py:Mine. It has the keys of the method that it subclasses, and its own fields
name: custom
path: ???
