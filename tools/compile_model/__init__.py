"""Make test programs from ONNX models with real deep-learning compilers."""

from compile_model.errors import CompileError
from compile_model.export import FORMS, export_model, forms_of, main_file
from compile_model.recipes import (
    ALL_RECIPES,
    AVX512_RECIPES,
    ENGINE_RECIPES,
    KERNEL_RECIPES,
    NNFUSION_VARIABLE,
    RECIPES,
    RELAY_RECIPES,
    compile_model,
    why_unavailable,
)

__all__ = [
    "ALL_RECIPES",
    "AVX512_RECIPES",
    "ENGINE_RECIPES",
    "FORMS",
    "KERNEL_RECIPES",
    "NNFUSION_VARIABLE",
    "RECIPES",
    "RELAY_RECIPES",
    "CompileError",
    "compile_model",
    "export_model",
    "forms_of",
    "main_file",
    "why_unavailable",
]
