# @package _global_
# The demo with two goals: only the instruction says whether to carry the red block or the blue.
defaults:
  - override /task: demo

task:
  env: {two_goals: true}

reader:
  two_goals: true

policy:
  language: sentence-transformers/all-MiniLM-L6-v2
