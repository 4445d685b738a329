"""Recipes whose programs carry the model, and leave the computing to an inference engine."""
