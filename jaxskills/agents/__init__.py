"""Learners. Each is a pure `train(key, smdp, ...)` that can be jitted and mapped."""
