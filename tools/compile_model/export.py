"""A compiler's own output, with no host program."""

import tarfile
import tempfile
from pathlib import Path

from compile_model import glow, relay
from compile_model.errors import CompileError
from compile_model.recipes import RELAY_SETTINGS, import_relax
from compile_model.source import load_source

_RELAY_FORMS = ("library", "embedded", "objects", "tvmc")
_RELAX_FORMS = ("embedded", "objects")
_GLOW_FORMS = ("bundle", "dynamic-bundle")
FORMS = (*_RELAY_FORMS, *_GLOW_FORMS)


def forms_of(recipe: str) -> tuple[str, ...]:
    if recipe in RELAY_SETTINGS:
        return _RELAY_FORMS
    if recipe.startswith("tvm-relax"):
        return _RELAX_FORMS
    return _GLOW_FORMS if recipe == "glow" else ()


def main_file(form: str, folder: Path) -> Path:
    """The file to give to bin2onnx."""
    suffix = ".tar" if form in ("objects", "tvmc") else ".o" if form in _GLOW_FORMS else ".so"
    return folder / f"model{suffix}"


def export_model(model: Path, recipe: str, form: str, folder: Path) -> Path:
    """Compile the ONNX file `model` into files named model.* in `folder`. Return the main one."""
    if form not in forms_of(recipe):
        others = ", ".join(forms_of(recipe)) or "another recipe"
        raise CompileError(f"{recipe} has no form '{form}'; choose {others}")
    source = load_source(model, keep_names=True).model
    main = main_file(form, folder.absolute())
    try:
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise CompileError(f"cannot make the folder {folder}: {error.strerror}") from error
    with tempfile.TemporaryDirectory(prefix="compile-model-") as scratch:
        work = Path(scratch)
        if recipe == "glow":
            glow.export(source, work, main, is_dynamic=form == "dynamic-bundle")
        elif recipe not in RELAY_SETTINGS:
            import_relax().export(source, main, optimise=recipe == "tvm-relax")
        elif form == "tvmc":
            relay.export(source, work, work / "mod.so", True, *RELAY_SETTINGS[recipe])
            with tarfile.open(main, "w") as archive:
                for name in ("mod.so", "mod.json", "mod.params"):
                    archive.add(work / name, name)
        else:
            relay.export(source, work, main, form == "library", *RELAY_SETTINGS[recipe])
    return main
