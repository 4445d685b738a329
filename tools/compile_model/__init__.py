"""Make test programs from ONNX models with real deep-learning compilers."""

from compile_model.errors import CompileError
from compile_model.recipes import RECIPES, RELAY_RECIPES, compile_model, why_unavailable

__all__ = ["RECIPES", "RELAY_RECIPES", "CompileError", "compile_model", "why_unavailable"]
