"""The command line. The status is 1 if a target has failed."""

import argparse
import re
import subprocess
from pathlib import Path

from fuzzing.seeds import SEEDS

_BUILD = Path(__file__).resolve().parents[2] / "build-fuzz"


def _run(target: str, seconds: int) -> bool:
    corpus, log = _BUILD / "corpus" / target, _BUILD / f"{target}.log"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[target]()):
        (corpus / f"seed-{number}").write_bytes(seed)
    command = [
        str(_BUILD / f"tests/fuzz/fuzz_{target}"),
        *(f"-max_total_time={seconds}", "-timeout=20", "-rss_limit_mb=4096", "-max_len=100000"),
        *(f"-artifact_prefix={_BUILD}/{target}-", str(corpus)),
    ]
    with log.open("w") as file:
        status = subprocess.run(command, stdout=file, stderr=file, check=False).returncode
    ending = re.findall(r"^(?:Done|SUMMARY|artifact_prefix).*", log.read_text("latin-1"), re.M)
    print(f"{target}: {'; '.join(ending)}", flush=True)
    return status == 0


def main() -> int:
    parser = argparse.ArgumentParser(description="Fuzz bin2onnx's parsers under ASan and UBSan.")
    parser.add_argument("--target", action="append", choices=SEEDS, help="default: all")
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    options = parser.parse_args()
    are_clean = [_run(target, options.seconds) for target in options.target or SEEDS]
    return 0 if all(are_clean) else 1
